"""One device of a fleet: its data, its answers and its folder."""
