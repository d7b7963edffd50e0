"""FedSearch. Each stage is a generator that yields points and is sent their values, so that a run can be replayed."""
