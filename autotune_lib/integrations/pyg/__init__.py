"""Runs PyTorch Geometric's own layers on our kernels."""
