# Twelve real matrices of other kinds than the suite's. The shipped database has their records.
version: 1
matrices:
  - ../../more_matrices/tuning
operations:
  - {op: spmv, dtypes: float64}
  - {op: spmm, dtypes: float32, widths: [32, 128]}
random_values: true
energy: none
