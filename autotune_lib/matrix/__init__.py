"""The plain CSR value, and what is read, generated or derived from it."""
