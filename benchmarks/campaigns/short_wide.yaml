# A matrix on which one thread for each row leaves most of the GPU idle.
version: 1
matrices:
  - {generate: banded, rows: 2000, cols: 20000, diagonals: 1001}
energy: none
results: ../../results/short_wide
