# The published suite. docs/benchmarks.md lists the 18 files that belong in the folder `matrices`.
version: 1
matrices:
  - ../../matrices
  - {generate: stencil, points: 7, side: 160}
  - {generate: stencil, points: 27, side: 100}
  - {generate: rmat, scale: 20, edges_per_node: 16}
  - {generate: rmat, scale: 18, edges_per_node: 256}
  - {generate: uniform, nodes: 200000, edges: 800000}
operations: [spmv]
dtypes: [float32, float64]
results: ../../results/suite
