version: 1
matrices: [{generate: stencil, points: 5, side: 6}]
kernels: [{spec: transpose.yaml, sizes: [{rows: 8, cols: 9}]}]
operations: [spmv]
dtypes: [float32]
strategy: hierarchical
max_evaluations: 4
energy: none
results: results
