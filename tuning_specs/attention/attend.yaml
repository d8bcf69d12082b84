version: 1
name: attend
operation: attend
source: attend.cu
dtypes: [float32, float64, float16, bfloat16]

terms:
  items: vectors * vector
  words: items + 2  # that a lane sums
  least_lanes: ceil(packs / vectors)
  head_lanes: least_lanes if least_lanes <= 2 else 4 if least_lanes <= 4 else 8 if least_lanes <= 8 else 16 if least_lanes <= 16 else 32
  tile: head_lanes * items
  slabs: ceil(heads * head_lanes / lanes)
  ragged: width != tile or value_width != tile or heads * head_lanes % lanes != 0
  gathered: vectors * ((2 if not (gat or gatv2) else 1) + edged)  # packs in flight for an entry
  # A group's entries if all the work were spread over one wave of blocks.
  share: nnz * slabs * lanes / (1024 * multiprocessors)
  uneven: row_max > 3 * row_mean and row_max > 12
  skewed: row_max > 20 * row_mean
  ordered: sort_window == 0  # by communities
  scattered: rows == cols and nnz >= 1000000 and 4 * dia_padding * nnz >= rows * cols  # a graph, and no mesh in a good order
constants: [head_lanes, tile, ragged]

parameters:
  block_size: {values: [64, 128, 256, 1024], default: 128}
  vectors:
    values: [1, 2, 4, 8, 16]
    default: 16 if packs > 256 else 8 if packs > 128 else 4 if packs > 64 else 2 if packs > 32 or packs % 2 == 0 and vector <= 4 and not (gat or gatv2 or edged) else 1
  lanes: {values: [1, 2, 4, 8, 16, 32], default: "max(head_lanes, min(1.4 * heads * head_lanes, (256 if gat or gatv2 else 128) / (items * value_bytes)))"}
  unroll: {values: [1, 2, 4, 8], default: "min(lanes, 16 / gathered, 2 if row_mean < 4 else 4)"}
  piece_length:
    values: [16, 32, 64, 128, 256, 2048]
    default: min(share, max(32, row_mean / 2))
    acts_as: min(piece_length, row_max)
  sort_window: {kind: nominal, values: [1, 1024, 16777216, 0], default: 1024 if uneven and (skewed or lanes < 32) else 1}

restrictions:
  - least_lanes <= 32 and lanes >= head_lanes and items * sum_bytes <= 64
  - block_size * words * lanes * sum_bytes <= 32 * 48000  # the warps' shares in static shared memory
  - unroll <= lanes and (unroll == 1 or unroll * gathered <= 16)

worth_trying:
  - lanes < 2 * heads * head_lanes and lanes * items * value_bytes >= min(128, heads * width * value_bytes)
  - vectors == 1 or vectors <= packs and (vectors == 2 or least_lanes > 16)
  - unroll * gathered >= min(2, lanes) and unroll <= 4 and (unroll > 1 or gathered > 4 or lanes == 1)
  - lanes == head_lanes or lanes * items * value_bytes <= 256
  - ordered or piece_length == 2048 or piece_length >= min(share / 3, row_mean / 3, 128) and piece_length <= max(32, min(share, max(64, 2 * row_mean)))
  - ordered or sort_window == 1 and not (skewed and row_mean > 8) or sort_window > 1 and (uneven or piece_length == 2048)
  - ordered or block_size < 256 or row_max > 400 and row_mean > 12
  # Long rows of equal length, taken whole, pass each column at about the same time. That helps where L2 overflows.
  - ordered or (sort_window > 1024) == (piece_length == 2048) and (block_size < 1024 or piece_length == 2048)
  - ordered or piece_length < 2048 or row_mean >= 100 and block_size >= 256 and tile * value_bytes >= 512
  - not ordered or scattered and (row_mean >= 100 and piece_length >= 512 if block_size == 1024 else block_size >= 128 and (piece_length == 64 or piece_length == 256))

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

arguments: [width, value_width, heads, task_blocks, hub_blocks, tasks, hubs, columns, order, tickets, partials]

launch:
  threads: block_size
  blocks: slabs * task_blocks

cost:
  slab_bytes: gathered * lanes * vector * value_bytes
  steps: min(row_max, 2 * piece_length) / unroll + 2
  reorders: sort_window == 0

untuned:
  rank: 1
