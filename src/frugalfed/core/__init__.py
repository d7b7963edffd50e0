"""Errors, messages, state, and the protocols that the rest implement."""
