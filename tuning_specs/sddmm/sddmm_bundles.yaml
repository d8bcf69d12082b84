version: 1
name: sddmm_bundles
operation: sddmm
source: sddmm_bundles.cu
dtypes: [float32, float64, float16, bfloat16]

terms:
  tile: lanes * vectors * vector
  ragged: width % tile != 0
  wide: width > tile
constants: [tile, ragged, wide]

parameters:
  block_size: {values: [64, 128], default: 128}
  vectors: {values: [1, 2, 4], default: 1 if packs <= 16 else 2 if packs <= 64 else 4}
  lanes: {values: [4, 8, 16, 32], default: 1.5 * packs / vectors}
  bundle_rows: {values: [2, 4, 8], default: 4}
  unroll: {values: [4, 8, 16], default: "min(lanes, 8)"}
  piece_length: {values: [16, 32, 64, 128], default: 32}

restrictions:
  - not wide and bundle_rows <= unroll and unroll <= lanes
  - bundle_rows * vectors * vector * sum_bytes <= 256

worth_trying:
  - bundle_reuse >= (1.6 if bundle_rows == 2 else 1.3 if bundle_rows == 4 else 1.12)
  - row_mean >= 20 and row_max <= 3 * row_mean
  - lanes >= min(8, packs) and lanes * vectors < 2 * packs and lanes <= 16 and block_size == 64
  - unroll >= min(8, lanes) and unroll * vectors <= 8 * bundle_rows
  - piece_length <= 4 * row_mean and (piece_length >= 64 or nnz < 4000000)

format:
  name: bundle_pieces
  settings:
    bundle_rows: bundle_rows
    piece_length: piece_length
    sort_window: 1

arguments: [width, heads, rows, task_count, tasks, union_columns, offsets, bases, order]

launch:
  threads: block_size
  blocks: heads * ceil(task_count * lanes / block_size)

cost:
  gathers: nnz * (0.35 + 0.75 / min(bundle_rows, 1 + (bundle_reuse - 1) * (bundle_rows - 1) / 3))
  steps: min(row_max, piece_length) * bundle_rows / unroll + 2
