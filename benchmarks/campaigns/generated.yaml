# Every class of generated matrix, small and large, so that the estimate has neighbours beyond the suite.
version: 1
matrices:
  - {generate: stencil, points: 5, side: 80}
  - {generate: stencil, points: 9, side: 1000}
  - {generate: banded, rows: 3000, diagonals: 15}
  - {generate: banded, rows: 100000, diagonals: 61}
  - {generate: rmat, scale: 12, edges_per_node: 8}
  - {generate: rmat, scale: 18, edges_per_node: 12}
  - {generate: uniform, nodes: 1000, edges: 100000}
  - {generate: uniform, nodes: 500000, edges: 10000000}
  - {generate: skewed, nodes: 20000, edges: 60000}
  - {generate: skewed, nodes: 50000, edges: 8000000}
  - {generate: hubs, nodes: 10000, degree: 3, hubs: 4, hub_degree: 5000}
  - {generate: hubs, nodes: 1000000, degree: 4, hubs: 20, hub_degree: 100000}
  - {generate: blocks, block_rows: 1000, block_size: 3, blocks_per_row: 8}
  - {generate: blocks, block_rows: 20000, block_size: 6, blocks_per_row: 10}
operations:
  - {op: spmv, dtypes: float64}
  - {op: attention, dtypes: float32, widths: 64}
energy: none
results: ../../results/generated
