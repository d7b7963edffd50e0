"""One device of a fleet. `device.py` talks to the server, a source holds the data, and `worker.py` does the work."""
