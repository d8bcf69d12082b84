"""Multigrid beside Jacobi on a GPU, and its steps beside those of PyAMG."""
