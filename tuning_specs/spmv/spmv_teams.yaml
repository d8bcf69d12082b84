version: 1
name: spmv_teams
operation: spmv
source: spmv_teams.cu
dtypes: [float32, float64]

parameters:
  block_size: {values: [256, 512, 1024], default: 256}
  lanes: {values: [2, 4, 8, 16], default: "min(8, row_mean / 2)"}
  unroll: {values: [4, 8, 12], default: 8}
  hub_rounds: {values: [1, 4], default: 1}

worth_trying:
  - row_max > 8 * row_mean and nnz < 2000000
  - lanes <= max(2, row_mean) and lanes * unroll >= 16 and lanes * unroll <= 128 and (hub_rounds == 4 or row_max > block_size * unroll)

format:
  name: narrow_teams
  settings:
    groups: block_size // lanes
    piece_length: lanes * unroll
    hub_length: block_size * unroll * hub_rounds
    narrow_columns: cols <= 65536

workspace:
  tickets: 4 * hub_blocks
  partials: value_bytes * hub_blocks * lanes

arguments: [hub_blocks, tasks, hubs, columns, values, tickets, partials]

launch:
  threads: block_size
  blocks: task_blocks

cost:
  matrix_bytes: nnz * ((2 if cols <= 65536 else 4) + weighted * stored_bytes) + 16 * (rows + nnz / (lanes * unroll))
  gathers: nnz + 2 * rows * lanes
  steps: 2 + 2 * min(hub_rounds, ceil(row_max / (block_size * unroll))) + 2 * (row_max > block_size * unroll * hub_rounds)
