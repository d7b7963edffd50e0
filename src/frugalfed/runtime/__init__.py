"""The round loop, and the backends that carry its requests."""
