# The energy study: our affine kernels at their specs' sizes.
version: 1
kernels:
  - gemm
  - mvt
  - jacobi-2d
  - fdtd-2d
  - heat-3d
  - conv-2d
  - mttkrp
dtypes: float32
results: ../../results/energy
