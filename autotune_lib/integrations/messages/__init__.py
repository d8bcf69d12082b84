"""Runs what a layer does to gathered rows as generated kernels, with no tensor for each edge."""
