# The suite with random values in every matrix, so that no kernel gains from storing none.
version: 1
matrices:
  - ../../matrices
  - {generate: stencil, points: 7, side: 160}
  - {generate: stencil, points: 27, side: 100}
  - {generate: rmat, scale: 20, edges_per_node: 16}
  - {generate: rmat, scale: 18, edges_per_node: 256}
  - {generate: uniform, nodes: 200000, edges: 800000}
random_values: true
energy: none
results: ../../results/suite_weighted
