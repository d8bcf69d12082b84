# The suite's graphs and one the size of Reddit, for the study of PageRank.
version: 1
matrices:
  - ../../matrices/BlogCatalog.mtx.gz
  - ../../matrices/musae-github.mtx.gz
  - ../../matrices/cnr-2000.mtx.gz
  - ../../matrices/road-COL.mtx.gz
  - {generate: uniform, nodes: 200000, edges: 800000}
  - {generate: rmat, scale: 20, edges_per_node: 16}
  - {generate: rmat, scale: 18, edges_per_node: 256}
  - {generate: skewed, nodes: 233000, edges: 115000000}
