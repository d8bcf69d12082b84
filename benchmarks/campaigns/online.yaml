# The suite, for the study of the online mode.
version: 1
matrices:
  - ../../matrices
  - {generate: stencil, points: 7, side: 160}
  - {generate: stencil, points: 27, side: 100}
  - {generate: rmat, scale: 20, edges_per_node: 16}
  - {generate: rmat, scale: 18, edges_per_node: 256}
  - {generate: uniform, nodes: 200000, edges: 800000}
operations:
  - {op: spmm, dtypes: float32, widths: 128}
  - {op: spmv, dtypes: float64}
