"""Who is drawn, what is noised, and what may leave a site. Start with `policy.py` and `gate.py`."""
