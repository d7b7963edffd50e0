"""What is minimised, and which oracles a client has."""
