version: 1
name: conv_2d
source: affine/conv_2d.cu
reference: references.py
dtypes: [float32, float64]

sizes: {rows: 8196, cols: 8196, height: 5, breadth: 5}
operands:
  image: {shape: [rows, cols]}
  weights: {shape: [height, breadth]}
  out: {shape: [rows - height + 1, cols - breadth + 1], role: output}

terms:
  vector: 1 if cols * value_bytes % 16 else 16 // value_bytes
  out_rows: rows - height + 1
  out_cols: cols - breadth + 1
  packed_out: out_cols % vector == 0
  part_p: max(1, min(height, 32 // value_bytes))
  part_q: max(1, min(breadth, 8))
  one_part: height == part_p and breadth == part_q
  ragged: height % part_p + breadth % part_q > 0
constants: [vector, packed_out, part_p, part_q, one_part, ragged]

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
  blocks: ceil(out_rows / tile_i) * ceil(out_cols / tile_j)

nest:
  loops:
    i: {extent: out_rows, tile: tile_i, parallel: true}
    j: {extent: out_cols, tile: tile_j, parallel: true}
    p: {extent: height}
    q: {extent: breadth}
  references: out[i][j] += image[i+p][j+q] * weights[p][q]
