"""Devices that run the C core. They speak in small frames, which the server's gateway turns into messages."""
