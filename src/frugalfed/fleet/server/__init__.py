"""The server of a fleet: who is connected, who is a member, and the backend that asks them for work."""
