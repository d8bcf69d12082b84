version: 1
name: mttkrp
source: affine/mttkrp.cu
reference: references.py
dtypes: [float32, float64]

sizes: {planes: 512, rows: 512, cols: 512, rank: 64}
operands:
  tensor: {shape: [planes, rows, cols]}
  c: {shape: [rows, rank]}
  d: {shape: [cols, rank]}
  out: {shape: [planes, rank], role: output}
tolerance: 100 + min(rows * cols / 4, 2000)

terms:
  wide: 16 // value_bytes
  vector: wide if cols % wide == 0 and rank % wide == 0 else 1
  ragged: planes % tile_i + rank % tile_j + cols % tile_l > 0
  sums: tile_i * tile_j // block_size
  thread_m: 8 if sums > 16 else 4
  thread_n: sums // thread_m
  resident: max(1, min(8, 65536 // (block_size * (sums + 96) * value_bytes // 4)))
  tiles: ceil(planes / tile_i) * ceil(rank / tile_j)
  # More would only lengthen the last block's sum.
  parts: max(1, min(ceil(rows / tile_k), ceil(32 * multiprocessors / tiles)))
constants: [vector, ragged, thread_m, thread_n, resident]

parameters:
  tile_i: {values: [32, 64, 128, 256], default: "min(128, planes)"}
  tile_j: {values: [32, 64, 128], default: "min(64, rank)"}
  tile_k: {values: [2, 4, 8, 16, 32], default: 8}
  tile_l: {values: [8, 16, 32], default: 16}
  block_size: {values: [32, 64, 128, 256], default: tile_i * tile_j * value_bytes / 256}

restrictions:
  - 16 <= sums <= 64

worth_trying:
  - tile_i < max(64, 2 * planes) and tile_j < max(64, 2 * rank)
  - (tile_i + tile_j) * tile_l * value_bytes <= 256 * block_size

workspace:
  tickets: 4 * tiles
  shares: parts * tiles * tile_i * tile_j * value_bytes

launch:
  threads: block_size
  blocks: parts * tiles
  shared_bytes: 2 * tile_l * (tile_i + wide + tile_j) * value_bytes

nest:
  loops:
    i: {extent: planes, tile: tile_i, parallel: true}
    j: {extent: rank, tile: tile_j, parallel: true}
    k: {extent: rows, tile: tile_k, split: true}
    l: {extent: cols, tile: tile_l}
  references: out[i][j] += tensor[i][k][l] * c[k][j] * d[l][j]
