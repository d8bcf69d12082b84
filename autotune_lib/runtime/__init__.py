"""Choosing a kernel for a matrix, and launching it."""
