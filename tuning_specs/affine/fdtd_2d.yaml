version: 1
name: fdtd_2d
source: affine/fdtd_2d.cu
reference: references.py
dtypes: [float32, float64]

sizes: {rows: 8192, cols: 8192}
operands:
  ex: {shape: [rows, cols]}
  ey: {shape: [rows, cols]}
  hz: {shape: [rows, cols]}
  new_ex: {shape: [rows, cols], role: output}
  new_ey: {shape: [rows, cols], role: output}
  new_hz: {shape: [rows, cols], role: output}
  source: {default: 0}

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
  references:
    - new_ex[i][j] = ex[i][j] - hz[i][j] + hz[i][j-1]
    - new_ey[i][j] = ey[i][j] - hz[i][j] + hz[i-1][j]
    - new_hz[i][j] = ex[i][j+1] + hz[i][j+1] + ey[i+1][j] + hz[i+1][j]
