# The graphs that mini-batches are sampled from.
version: 1
matrices:
  - ../../matrices/musae-github.mtx.gz
  - {generate: skewed, nodes: 233000, edges: 115000000}
