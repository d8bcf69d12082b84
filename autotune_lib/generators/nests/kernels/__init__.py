"""Writes the source, the parameters and the launch of each kind of kernel."""
