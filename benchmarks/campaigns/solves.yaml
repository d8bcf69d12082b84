# Positive definite matrices, and stencils that the study gives the values of diffusion and of convection.
version: 1
matrices:
  - ../../matrices/bcsstk16.mtx.bz2
  - ../../matrices/apache1.mtx.gz
  - ../../matrices/bodyy6.mtx.gz
  - {generate: stencil, points: 5, side: 256}
  - {generate: stencil, points: 7, side: 64}
  - {generate: stencil, points: 7, side: 160}
  - {generate: stencil, points: 27, side: 100}
