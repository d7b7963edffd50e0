"""Aggregators, which turn the clients' replies into one answer."""
