# Graphs with communities of other sizes than the stand-ins', so that the estimate has large neighbours.
version: 1
matrices:
  - {generate: communities, nodes: 150000, edges: 56000000, fine: 300, coarse: 3000, in_fine: 0.18, in_coarse: 0.55, seed: 2}
  - {generate: communities, nodes: 1000000, edges: 40000000, fine: 120, coarse: 8000, in_fine: 0.5, in_coarse: 0.35, seed: 3}
  - {generate: communities, nodes: 400000, edges: 7000000, fine: 40, coarse: 2000, in_fine: 0.35, in_coarse: 0.35, seed: 4}
operations:
  - {op: spmv, dtypes: float64}
  - {op: spmm, dtypes: float32, widths: 32}
  - {op: spmm, dtypes: float16, widths: 128}
  - {op: attention, dtypes: float32, widths: 128}  # with its stages: SDDMM, softmax and SpMM
random_values: true
energy: none
results: ../../results/communities
