"""Whole applications on our kernels, beside the same on PyTorch Geometric or CuPy."""
