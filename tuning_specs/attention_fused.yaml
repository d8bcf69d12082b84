version: 1
name: attention_fused
operation: attention
source: attention_fused.cu
dtypes: [float32, float64, float16, bfloat16]

terms:
  tile: lanes * vectors * vector
  slabs: heads * ceil(value_width / tile)
  ragged: width % tile != 0 or value_width % tile != 0
  wide: width > tile
  # A group's entries if all the work were spread over one wave of blocks.
  share: nnz * slabs * lanes / (1024 * multiprocessors)
  uneven: row_max > 3 * row_mean and row_max > 12
constants: [tile, ragged, wide]

parameters:
  block_size: {values: [128, 256], default: 128}
  vectors: {values: [1, 2, 4], default: 1 if packs <= 8 else 2 if packs <= 64 else 4}
  lanes: {values: [1, 2, 4, 8, 16, 32], default: 1.5 * packs / vectors}
  unroll: {values: [1, 2, 4], default: "min(lanes, 4 / vectors)"}
  piece_length: {values: [8, 16, 32, 64, 128, 256], default: "max(16, share)"}
  hub_pieces: {values: [1, 4], default: 4}
  sort_window: {values: [1, 1024], default: 1024 if uneven else 1}

restrictions:
  - unroll <= lanes and unroll * vectors <= 8

worth_trying:
  - lanes >= min(8, packs / 2) and lanes * vectors < 2 * packs and lanes * vectors >= min(128, packs)
  - unroll * vectors >= min(2, lanes) and unroll * vectors <= 4
  - piece_length >= min(share / 3, 128, row_max) and piece_length <= max(2 * share, 32)
  - piece_length < 2 * row_max or piece_length == 8
  - hub_pieces == 4 or row_max * lanes > 2 * block_size * piece_length
  - sort_window == 1 or uneven

format:
  name: row_teams
  settings:
    groups: block_size // lanes
    piece_length: piece_length
    hub_length: block_size // lanes * piece_length * hub_pieces
    sort_window: sort_window

workspace:
  tickets: 4 * slabs * hub_blocks
  partials: sum_bytes * slabs * hub_blocks * (tile + 2 * lanes)

arguments: [width, value_width, heads, task_blocks, hub_blocks, tasks, hubs, columns, order, tickets, partials]

launch:
  threads: block_size
  blocks: slabs * task_blocks

untuned:
  rank: 1
