# The real graphs that whole training steps are timed on.
version: 1
matrices:
  - ../../graphs/ogbn-arxiv.npz
  - ../../matrices/BlogCatalog.mtx.gz
  - ../../matrices/musae-github.mtx.gz
  - ../../matrices/cnr-2000.mtx.gz
  - ../../matrices/road-COL.mtx.gz
