"""Training with PyTorch Geometric, with this library and without."""
