# The suite's matrices that have no values, as they are.
version: 1
matrices:
  - ../../matrices
  - {generate: rmat, scale: 20, edges_per_node: 16}
  - {generate: rmat, scale: 18, edges_per_node: 256}
  - {generate: uniform, nodes: 200000, edges: 800000}
operations:
  - {op: spmv, dtypes: float64}
  - {op: spmm, dtypes: float32, widths: 128}
energy: none
results: ../../results/patterns
