"""What a label is, its loss, and how a model is scored."""
