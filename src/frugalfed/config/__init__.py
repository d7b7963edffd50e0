"""What a run is made of: its description, the defaults, the check that its parts go together, and its assembly."""
