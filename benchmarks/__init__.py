"""Benchmarks of the search and the scheduler."""
