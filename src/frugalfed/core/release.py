"""The version of this package."""

RELEASE = "0.2.0"
