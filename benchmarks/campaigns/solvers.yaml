# The solvers' sweeps, whose best parameters depend only on the number of rows.
version: 1
matrices:
  - {generate: stencil, points: 5, side: 100}
  - {generate: stencil, points: 7, side: 128}
operations: [cg, minres, bicgstab, gmres]
dtypes: float64
random_values: true
strategy: hierarchical
max_evaluations: 16
energy: winner
results: ../../results/solvers
