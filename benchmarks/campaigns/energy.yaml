# The energy study: our affine kernels at their specs' sizes, and six matrices of different classes.
version: 1
kernels:
  - gemm
  - mvt
  - jacobi-2d
  - fdtd-2d
  - heat-3d
  - conv-2d
  - mttkrp
matrices:
  - ../../matrices/pkustk02.mtx.gz
  - ../../matrices/road-COL.mtx.gz
  - ../../matrices/cnr-2000.mtx.gz
  - ../../matrices/dlmc-tf-mag70-ffn2.mtx.gz
  - {generate: stencil, points: 27, side: 100}
  - {generate: rmat, scale: 20, edges_per_node: 16}
operations: [spmv, spmm, sddmm, attention]
dtypes: float32
widths: 128
results: ../../results/energy
