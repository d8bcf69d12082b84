# Twelve real matrices of other kinds than the suite's. No shipped record or rule has seen them.
version: 1
matrices:
  - ../../more_matrices/held_out
operations:
  - {op: spmv, dtypes: float64}
  - {op: spmm, dtypes: float32, widths: [32, 128]}
random_values: true
energy: none
