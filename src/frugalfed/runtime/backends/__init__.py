"""Where simulated clients run: on threads or on Ray. The backend of real devices is in `fleet.server`."""
