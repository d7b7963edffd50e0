"""Which arriving samples a client keeps."""
