"""Dense networks, the PyTorch adapter, pretrained models, and a trained model's predictions."""
