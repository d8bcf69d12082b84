# The suite's small tier. docs/results.md lists the 18 files that belong in the folder `matrices`.
version: 1
matrices:
  - ../../matrices
  - ../../graphs/ogbn-arxiv.npz
  - {generate: stencil, points: 7, side: 160}
  - {generate: stencil, points: 27, side: 100}
  - {generate: rmat, scale: 20, edges_per_node: 16}
  - {generate: rmat, scale: 18, edges_per_node: 256}
  - {generate: uniform, nodes: 200000, edges: 800000}
operations:
  - {op: spmv, dtypes: float64}
  - {op: spmm, dtypes: float32, widths: 32}
  - {op: spmm, dtypes: float16, widths: 128}
  - {op: attention, dtypes: float32, widths: 128}  # with its stages: SDDMM, softmax and SpMM
random_values: true
energy: none
results: ../../results/suite
