# The suite's large tier: generated stand-ins for Reddit and ogbn-products, and graphs of their sizes with no communities.
version: 1
matrices:
  - {generate: communities, title: reddit-like, nodes: 233000, edges: 135000000, fine: 500, coarse: 5700, in_fine: 0.12, in_coarse: 0.66, seed: 7}
  - {generate: communities, title: products-like, nodes: 2450000, edges: 139000000, fine: 200, coarse: 20000, in_fine: 0.45, in_coarse: 0.42, seed: 8}
  - {generate: skewed, nodes: 233000, edges: 115000000}
  - {generate: skewed, nodes: 2450000, edges: 124000000}
operations:
  - {op: spmv, dtypes: float64}
  - {op: spmm, dtypes: float32, widths: 32}
  - {op: spmm, dtypes: float16, widths: 128}
  - {op: attention, dtypes: float32, widths: 128}  # with its stages: SDDMM, softmax and SpMM
random_values: true
energy: none
strategy: hierarchical
max_evaluations: 16
results: ../../results/large
