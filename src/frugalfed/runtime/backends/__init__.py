"""Where simulated clients run: on threads or on Ray. The MQTT backend is in `fleet.server`."""
