# Eight of the suite's matrices that have no values, as they are.
version: 1
matrices:
  - ../../matrices/BOYD2.mtx.gz
  - ../../matrices/BlogCatalog.mtx.gz
  - ../../matrices/bcsstk29.mtx.gz
  - ../../matrices/cage11.mtx.gz
  - ../../matrices/cnr-2000.mtx.gz
  - ../../matrices/dlmc-rn50-mag80-b2g4.mtx.gz
  - ../../matrices/dlmc-tf-l0-70-ffn1.mtx.gz
  - ../../matrices/dlmc-tf-mag70-ffn2.mtx.gz
operations:
  - {op: spmv, dtypes: float64}
  - {op: spmm, dtypes: float32, widths: 128}
energy: none
results: ../../results/patterns
