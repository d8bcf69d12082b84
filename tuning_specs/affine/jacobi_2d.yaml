version: 1
name: jacobi_2d
source: affine/jacobi_2d.cu
reference: references.py
dtypes: [float32, float64]

sizes: {rows: 8192, cols: 8192}
operands:
  u: {shape: [rows, cols]}
  out: {shape: [rows, cols], role: output}

terms:
  vector: 1 if cols * value_bytes % 16 else 16 // value_bytes
constants: [vector]

parameters:
  tile_i: {values: [2, 4, 8, 16, 32, 64], default: 8}
  tile_j: {values: [32, 64, 128, 256, 512, 1024], default: "min(cols, 128 * vector)"}
  block_size: {values: [32, 64, 128, 256, 512], default: "min(256, tile_i * tile_j / vector / 4)"}

restrictions:
  - block_size * vector <= tile_i * tile_j

worth_trying:
  - tile_j < max(64, 2 * cols) and tile_i * tile_j <= 64 * block_size * vector

launch:
  threads: block_size
  blocks: ceil(rows / tile_i) * ceil(cols / tile_j)

nest:
  loops:
    i: {extent: rows, tile: tile_i, parallel: true}
    j: {extent: cols, tile: tile_j, parallel: true}
  references: out[i][j] = u[i][j] + u[i][j-1] + u[i][j+1] + u[i-1][j] + u[i+1][j]
