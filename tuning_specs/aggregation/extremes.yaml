version: 1
name: extremes
operation: extremes
source: extremes.cu
dtypes: [float32, float64, float16, bfloat16]

terms:
  items: vectors * vector
  words: 2 * items  # that a lane sums
  tile: lanes * items
  slabs: heads * ceil(width / tile)
  ragged: width % tile != 0
  gathered: vectors  # packs in flight for an entry
  # A group's entries if all the work were spread over one wave of blocks.
  share: nnz * slabs * lanes / (1024 * multiprocessors)
  uneven: row_max > 3 * row_mean and row_max > 12
  skewed: row_max > 20 * row_mean
  ordered: sort_window == 0  # by communities
  scattered: rows == cols and nnz >= 1000000 and 4 * dia_padding * nnz >= rows * cols  # a graph, and no mesh in a good order
constants: [tile, ragged]

parameters:
  block_size: {values: [64, 128, 256], default: 128}
  vectors: {values: [1, 2, 4], default: packs / 22 if vector == 1 else 1}
  lanes: {values: [1, 2, 4, 8, 16, 32], default: "min(1.5 * packs / vectors, 128 / (vector * value_bytes))"}
  unroll: {values: [1, 2, 4, 8], default: "min(lanes, 8 / gathered, 2 if row_mean < 4 else 8)"}
  piece_length:
    values: [16, 32, 64, 128, 256]
    default: min(share, max(32, row_mean / 2))
    acts_as: min(piece_length, row_max)
  sort_window: {kind: nominal, values: [1, 1024, 0], default: 1024 if uneven and (skewed or lanes < 32) else 1}

restrictions:
  - items * sum_bytes <= 64
  - unroll <= lanes and (unroll == 1 or unroll * gathered <= 16)

worth_trying:
  - lanes >= min(8, packs) and lanes * vectors < 2 * packs and (vector == 1 or items <= 8 and tile * value_bytes <= 256)
  - unroll * gathered >= min(4, lanes) and (unroll == 1 or unroll * gathered <= 8)
  - ordered or piece_length >= min(share / 3, row_mean / 3, 128) and piece_length <= max(32, min(share, max(64, 2 * row_mean)))
  - ordered or sort_window == 1 and not (skewed and row_mean > 8) or sort_window > 1 and uneven
  - ordered or block_size < 256 or row_max > 400 and row_mean > 12
  - not ordered or scattered and block_size >= 128 and (piece_length == 64 or piece_length == 256)

format:
  name: row_teams
  settings:
    groups: block_size // lanes
    piece_length: piece_length
    hub_length: 2 * block_size // lanes * piece_length
    sort_window: sort_window

workspace:
  tickets: 4 * slabs * hub_blocks
  partials: sum_bytes * slabs * hub_blocks * lanes * words

arguments: [width, heads, task_blocks, hub_blocks, tasks, hubs, columns, values, order, tickets, partials]

launch:
  threads: block_size
  blocks: slabs * task_blocks

cost:
  slab_bytes: min(tile, width) * value_bytes
  steps: min(row_max, 2 * piece_length) / unroll + 2
  reorders: sort_window == 0

untuned:
  rank: 1
