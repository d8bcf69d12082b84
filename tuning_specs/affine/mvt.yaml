version: 1
name: mvt
source: affine/mvt.cu
reference: references.py
dtypes: [float32, float64]

sizes: {rows: 16384, cols: 16384}
operands:
  a: {shape: [rows, cols]}
  y1: {shape: [cols]}
  y2: {shape: [rows]}
  x1: {shape: [rows], role: output}
  x2: {shape: [cols], role: output}

terms:
  vector: 1 if cols * value_bytes % 16 else 16 // value_bytes
  groups: block_size // min(32, tile_j // vector)
  tiles_i: max(1, ceil(rows / tile_i))
  tiles_j: max(1, ceil(cols / tile_j))
constants: [vector]

parameters:
  tile_i: {values: [16, 32, 64, 128, 256, 512], default: "min(256, max(32, rows / 32))"}
  tile_j: {values: [32, 64, 128, 256, 512, 1024], default: "min(512, cols)"}
  block_size: {values: [32, 64, 128, 256, 512], default: "min(256, tile_i * min(32, tile_j / vector) / 4)"}

restrictions:
  - groups <= tile_i and tile_j * value_bytes <= 4096

worth_trying:
  - tile_j < max(64, 2 * cols) and tile_i < max(64, 2 * rows) and tile_i * tile_j <= 512 * block_size * vector

workspace:
  tickets: 4 * (tiles_i + tiles_j)
  row_shares: tiles_j * rows * value_bytes
  col_shares: tiles_i * cols * value_bytes

launch:
  threads: block_size
  blocks: tiles_i * tiles_j
  shared_bytes: groups * tile_j * value_bytes

nest:
  loops:
    i: {extent: rows, tile: tile_i, parallel: true}
    j: {extent: cols, tile: tile_j, parallel: true}
  references:
    - x1[i] += a[i][j] * y1[j]
    - x2[j] += a[i][j] * y2[i]
