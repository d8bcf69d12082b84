"""The loop of a linear solve, on a GPU and on the host."""
