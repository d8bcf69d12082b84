"""The kernels of a message: an elementwise expression over rows that are gathered for each edge."""
