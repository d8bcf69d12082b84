# The graph that mini-batches are sampled from.
version: 1
matrices:
  - {generate: communities, nodes: 1000000, edges: 30000000, fine: 200, coarse: 20000, in_fine: 0.45, in_coarse: 0.42, seed: 9}
