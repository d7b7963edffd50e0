"""From settings to a problem; run, compare, resume and predict."""
