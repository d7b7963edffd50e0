"""Real devices: a server and its clients, over an MQTT broker."""
