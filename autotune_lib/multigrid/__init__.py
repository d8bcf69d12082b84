"""The levels of smoothed aggregation, which are built by the same code on a GPU and on the host."""
