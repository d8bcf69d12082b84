"""Matrices from tensors, the operations as torch operators, and their gradients."""
