"""The round loop, backends, the wire format and run folders."""
