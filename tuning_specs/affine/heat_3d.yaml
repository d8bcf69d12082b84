version: 1
name: heat_3d
source: affine/heat_3d.cu
reference: references.py
dtypes: [float32, float64]

sizes: {planes: 512, rows: 512, cols: 512}
operands:
  u: {shape: [planes, rows, cols]}
  out: {shape: [planes, rows, cols], role: output}

terms:
  vector: 1 if cols * value_bytes % 16 else 16 // value_bytes
  tile_packs: tile_i * tile_j * tile_k // vector
constants: [vector]

parameters:
  tile_i: {values: [2, 4, 8, 16, 32], default: 4}
  tile_j: {values: [2, 4, 8, 16, 32], default: 8}
  tile_k: {values: [32, 64, 128, 256], default: "min(cols, 32 * vector)"}
  block_size: {values: [64, 128, 256, 512], default: "min(256, tile_packs / 4)"}

restrictions:
  - block_size <= tile_packs

worth_trying:
  - tile_k < max(64, 2 * cols) and 2 * block_size <= tile_packs <= 32 * block_size

launch:
  threads: block_size
  blocks: ceil(planes / tile_i) * ceil(rows / tile_j) * ceil(cols / tile_k)

nest:
  loops:
    i: {extent: planes, tile: tile_i, parallel: true}
    j: {extent: rows, tile: tile_j, parallel: true}
    k: {extent: cols, tile: tile_k, parallel: true}
  references:
    - out[i][j][k] = u[i][j][k] + u[i-1][j][k] + u[i+1][j][k]
    - u[i][j-1][k] + u[i][j+1][k] + u[i][j][k-1] + u[i][j][k+1]
