"""From a table to a model's inputs under differential privacy, where a row counts only through paid releases."""
