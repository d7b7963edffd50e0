"""The wire format, checkpoints and run folders."""
