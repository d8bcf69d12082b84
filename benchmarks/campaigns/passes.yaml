# A generated graph of 20 million entries, and a real one with short rows.
version: 1
matrices:
  - {generate: communities, title: communities-20m, nodes: 170000, edges: 22400000, fine: 200, coarse: 4000, in_fine: 0.3, in_coarse: 0.45}
  - ../../graphs/ogbn-arxiv.npz
