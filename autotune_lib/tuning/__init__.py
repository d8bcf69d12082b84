"""The Kernel Tuner driver and its observers."""
