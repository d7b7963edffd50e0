"""Exact fits of small linear models, with the estimates that a study reports."""
