# The symmetric tier. The stencils get varying coefficients, and the meshes three unknowns for each node.
version: 1
matrices:
  - {generate: stencil, points: 7, side: 150}
  - {generate: stencil, points: 27, side: 96}
  - ../../matrices/wave.mtx.gz
  - ../../more_matrices/meshes/fe_rotor.mtx.xz
operations:
  - {op: spmv, dtypes: float64}
energy: none
