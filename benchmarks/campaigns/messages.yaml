# The real graphs that layers with generated kernels are timed on.
version: 1
matrices:
  - ../../graphs/ogbn-arxiv.npz
  - ../../matrices/cnr-2000.mtx.gz
