"""Real devices: a server and its clients, which talk through a transport."""
