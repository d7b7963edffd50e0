"""Federated methods, each with a server half and a client half."""
