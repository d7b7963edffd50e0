"""Ways to take a model elsewhere: scikit-learn estimators, and ONNX."""
