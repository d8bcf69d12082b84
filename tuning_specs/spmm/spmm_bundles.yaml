version: 1
name: spmm_bundles
operation: spmm
source: spmm_bundles.cu
dtypes: [float32, float64, float16, bfloat16]

terms:
  tile: lanes * vectors * vector
  slabs: heads * ceil(width / tile)
  ragged: width % tile != 0
constants: [tile, ragged]

parameters:
  block_size: {values: [128, 256], default: 128}
  vectors: {values: [1, 2], default: 1}
  lanes: {values: [4, 8, 16, 32], default: 1.5 * packs}
  bundle_rows: {values: [2, 4], default: 4}
  unroll: {values: [1, 2, 4, 8], default: "min(4, lanes / bundle_rows)"}
  piece_length: {values: [16, 32, 64, 128], default: 64}

restrictions:
  - unroll * bundle_rows <= lanes and bundle_rows * tile * sum_bytes * block_size / 32 <= 32768

worth_trying:
  - bundle_reuse >= (1.6 if bundle_rows == 2 else 1.3)
  - row_mean >= 20 and row_max <= 3 * row_mean
  - lanes >= min(8, packs) and lanes * vectors < 2 * packs and lanes * vectors >= packs / 2
  - unroll == min(lanes / bundle_rows, 8 / vectors) and bundle_rows * vectors * vector <= 32
  - piece_length <= 4 * row_mean and (piece_length >= 64 or nnz < 4000000)
  - block_size == 128

format:
  name: bundle_teams
  settings:
    bundle_rows: bundle_rows
    groups: block_size // lanes
    piece_length: piece_length
    hub_length: block_size // lanes * min(254, 4 * piece_length)
    sort_window: 1

workspace:
  tickets: 4 * slabs * hub_blocks
  partials: sum_bytes * slabs * hub_blocks * bundle_rows * tile

arguments:
  [width, heads, rows, task_blocks, hub_blocks, tasks, hubs, union_columns, offsets, bases, row_starts, values, order,
   tickets, partials]

launch:
  threads: block_size
  blocks: slabs * task_blocks

cost:
  gathers: nnz * (0.35 + 0.75 / min(bundle_rows, 1 + (bundle_reuse - 1) * (bundle_rows - 1) / 3))
  steps: min(row_max, piece_length) / unroll + 2
