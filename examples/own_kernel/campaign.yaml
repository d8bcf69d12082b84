kernels:
  - transpose.yaml
  # With a GPU, add:
  # - {spec: smooth.yaml, sizes: [{rows: 2048, cols: 2048}, {rows: 100, cols: 50000}]}
