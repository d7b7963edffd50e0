"""The built-in dense models and the PyTorch adapter."""
