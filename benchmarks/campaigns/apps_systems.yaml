# The suite's positive definite matrices. The stencils get a Laplacian's values.
version: 1
matrices:
  - ../../matrices/bcsstk16.mtx.bz2
  - ../../matrices/apache1.mtx.gz
  - ../../matrices/bodyy6.mtx.gz
  - {generate: stencil, points: 7, side: 160}
  - {generate: stencil, points: 27, side: 100}
