"""The server of a fleet. `server.py` ties the other files together."""
