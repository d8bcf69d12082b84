"""Joins a candidate to a problem on a device: formats, compiled kernels and packed arguments."""
