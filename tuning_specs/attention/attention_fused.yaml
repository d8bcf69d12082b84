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
  skewed: row_max > 20 * row_mean
  ordered: sort_window == 0  # by communities
  scattered: rows == cols and nnz >= 1000000 and 4 * dia_padding * nnz >= rows * cols  # a graph, and no mesh in a good order
constants: [tile, ragged, wide]

parameters:
  block_size: {values: [64, 128, 256, 1024], default: 128}
  vectors: {values: [1, 2, 4], default: 1 if packs < 8 or packs == 8 and row_mean > 12 else 2 if packs <= 64 else 4}
  lanes: {values: [1, 2, 4, 8, 16, 32], default: 1.5 * packs / vectors}
  unroll: {values: [1, 2, 4], default: "min(lanes, (8 if vector == 1 else 4) / vectors)"}
  piece_length:
    values: [8, 16, 32, 64, 128, 256, 2048]
    default: min(256, max(16, share / 2 if skewed else share))
    acts_as: min(piece_length, row_max)
  hub_pieces: {values: [1, 2, 4], default: 1 if skewed and share < 128 and piece_length > 16 else 4}
  sort_window: {kind: nominal, values: [1, 1024, 16777216, 0], default: 1024 if skewed or uneven and lanes <= 8 and vectors < 4 else 1}
  stream_queries: {kind: nominal, values: [0, 1], default: 0}

restrictions:
  - unroll <= lanes and unroll * vectors <= 8
  - block_size / 32 * (tile + 2 * lanes) * sum_bytes <= 48000  # the warps' shares in static shared memory

worth_trying:
  - lanes >= min(8, packs / 2) and lanes * vectors < 2 * packs and lanes * vectors >= min(128, packs)
  - ordered or vectors > 1 or packs <= 16 or row_mean > 400
  - unroll * vectors >= min(2, lanes) and unroll * vectors <= 4 and (vectors < 4 or row_mean < 12 or packs > 64)
  - ordered or piece_length >= min(share / 4, 128, row_max) and piece_length <= max(1.5 * share, 32)
  - ordered or block_size == 128 or piece_length == 2048 or (row_max > 400 and row_mean > 12 if block_size == 256 else row_max <= 200)
  - ordered or hub_pieces == 4 or piece_length == 2048 or row_max * lanes > 2 * block_size * piece_length and share < 256
  - ordered or sort_window == 1 and not (skewed and row_mean > 8) or sort_window > 1 and (uneven or piece_length == 2048)
  # Many long rows of equal length, taken whole by one large block, pass each column at about the same time.
  - ordered or (sort_window > 1024) == (piece_length == 2048) and (block_size < 1024 or piece_length == 2048)
  - ordered or piece_length < 2048 or row_mean >= 100 and share >= 512 and block_size >= 256 and hub_pieces == 1 and lanes <= 8 + 24 * (vector == 1)
  - ordered or not stream_queries or row_mean < 14 and (rows + cols) * heads * width * value_bytes > 20000000
  - not ordered or scattered and hub_pieces == 4 and unroll * vectors == min(4, lanes * vectors) and vectors <= 2 + 2 * (packs > 64) and not stream_queries
  - not ordered or (row_mean >= 100 and piece_length >= 512 if block_size == 1024 else block_size >= 128 and (piece_length == 64 or piece_length == 256))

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

cost:
  # A narrow head still takes a whole line, and each slab of the values gathers all of the keys again.
  gathers: nnz * (max(1, 128 / (width * value_bytes)) if many_heads else 1) * (slabs / heads * width + value_width) / (width + value_width)
  slab_bytes: (width + min(tile, value_width)) * value_bytes
  steps: min(row_max, piece_length * min(hub_pieces, max(1, row_max * lanes / (block_size * piece_length)))) / unroll + 2
  reorders: sort_window == 0

untuned:
  rank: 1
