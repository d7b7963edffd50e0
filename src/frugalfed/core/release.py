"""The version of this package."""

RELEASE = "0.3.0"
