version: 1
name: softmax_rows
operation: softmax
source: softmax_rows.cu
dtypes: [float32, float64, float16, bfloat16]

parameters:
  block_size: {values: [128, 256, 512], default: 128 if row_max < 2048 or nnz > 2000000 else 256}
  lanes: {values: [1, 2, 4, 8, 16, 32], default: row_mean / (4 if row_mean < 32 else 7)}
  unroll: {values: [4, 8], default: 4 if row_mean < 20 or row_max > 2048 else 8}
  lane_entries: {values: [8, 16, 32], default: 8 if row_max < 1024 else 16}

worth_trying:
  - lanes <= max(1, row_mean / 2.5) and lanes >= min(32, row_mean / 12)
  - block_size <= 256 or row_max > 1024
  - lane_entries == 8 or lanes * lane_entries < 2 * row_max

format:
  name: row_teams
  settings:
    groups: block_size // lanes
    piece_length: lanes * lane_entries
    hub_length: 32 * block_size
    sort_window: 1

workspace:
  tickets: 4 * heads * hub_blocks
  partials: sum_bytes * heads * hub_blocks * lanes * 2

arguments: [heads, task_blocks, hub_blocks, tasks, hubs, row_starts, order, tickets, partials]

launch:
  threads: block_size
  blocks: heads * task_blocks

cost:
  matrix_bytes: 16 * rows
  gathers: 0
  steps: 2 * max(min(row_max / lanes, lane_entries), min(32, row_max / block_size)) / unroll + 2

untuned:
  rank: 1
