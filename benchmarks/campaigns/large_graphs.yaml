# Graphs the size of Reddit and of OGBN-Products.
version: 1
matrices:
  - {generate: skewed, nodes: 233000, edges: 115000000}
  - {generate: skewed, nodes: 2450000, edges: 124000000}
operations: attention
dtypes: float32
widths: 64
energy: none
results: ../../results/large_graphs
