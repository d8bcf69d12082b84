# Symmetric systems for the estimate to learn from. The mesh gets 2, 3 and 6 unknowns for each node.
version: 1
matrices:
  - {generate: stencil, points: 5, side: 300}
  - {generate: stencil, points: 5, side: 1500}
  - {generate: stencil, points: 9, side: 1200}
  - {generate: stencil, points: 27, side: 64}
  - ../../more_matrices/meshes/fe_tooth.mtx.xz
operations:
  - {op: spmv, dtypes: float64}
energy: none
