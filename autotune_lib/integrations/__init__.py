"""PyTorch, and the solvers of SciPy and CuPy. Each is loaded on first use."""
