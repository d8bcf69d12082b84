version: 1
name: smooth  # of the kernel, and of the reference function
source: smooth.cu
reference: reference.py
dtypes: [float32, float64]

# The kernel's arguments are the operands, then the sizes. These sizes are tuned unless you name others.
sizes: {rows: 2048, cols: 2048}
operands:
  u: {shape: [rows, cols]}
  out: {shape: [rows, cols], role: output}
  weight: {default: 0.5}

parameters:
  tile_i: {values: [4, 8, 32], default: 8}
  tile_j: {values: [32, 128, 512], default: 128}
  block_size: {values: [32, 128, 256], default: 128}

restrictions:
  - block_size <= tile_j

launch:
  threads: block_size
  blocks: [ceil(cols / tile_j), ceil(rows / tile_i)]

# Only the strategy eatss needs this.
nest:
  loops:
    i: {extent: rows, tile: tile_i, parallel: true}
    j: {extent: cols, tile: tile_j, parallel: true}
  references: out[i][j] = u[i][j] + u[i-1][j] + u[i+1][j]
