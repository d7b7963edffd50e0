"""The transport of real fleets: an MQTT 5 broker."""
