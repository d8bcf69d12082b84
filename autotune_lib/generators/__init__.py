"""Writes CUDA kernels: for a loop nest in C, with their spec, and for the message of a graph layer."""
