version: 1
name: sddmm_columns
operation: sddmm
source: sddmm_columns.cu
dtypes: [float32, float64, float16, bfloat16]

terms:
  tile: lanes * vectors * vector
  ragged: width % tile != 0
  wide: width > tile
constants: [tile, ragged, wide]

parameters:
  block_size: {values: [128, 256], default: 128}
  vectors: {values: [1, 2, 4], default: 1 if packs <= 8 else 2 if packs <= 16 else 4}
  lanes: {values: [1, 2, 4, 8, 16, 32], default: 1.5 * packs / vectors}
  unroll: {values: [1, 2, 4, 8], default: "min(lanes, 8 / vectors)"}
  piece_length: {values: [16, 32, 64], default: 16}
  sort_window: {kind: nominal, values: [1, 1024], default: 1}

restrictions:
  - not wide and unroll <= lanes and unroll * vectors <= 16

worth_trying:
  - cols >= 2 * rows and rows * width * value_bytes <= 1000000
  - lanes >= min(8, packs / 2) and lanes * vectors < 2 * packs and lanes <= 16 and block_size == 128
  - unroll * vectors == min(8, lanes * vectors) or unroll == min(4, lanes)
  - piece_length == 16 and sort_window == 1

format:
  name: column_pieces
  settings:
    piece_length: piece_length
    sort_window: sort_window
    permuted: 1

arguments: [width, heads, task_count, tasks, entry_rows, order]

launch:
  threads: block_size
  blocks: heads * ceil(task_count * lanes / block_size)

cost:
  matrix_bytes: 6 * nnz + 16 * cols
  gathers: nnz * min(1, 0.4 + rows * width * value_bytes / 1000000)
  steps: min(rows, piece_length) / unroll + 2
