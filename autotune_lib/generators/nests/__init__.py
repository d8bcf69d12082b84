"""Turns a loop nest in C into CUDA kernels. `folders.spec_of` is the way in, and docs/loop_nests.md has the steps."""
