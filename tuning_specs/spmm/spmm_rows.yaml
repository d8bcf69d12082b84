version: 1
name: spmm_rows
operation: spmm
source: spmm_rows.cu
dtypes: [float32, float64, float16, bfloat16]

terms:
  tile: lanes * vectors * vector
  slabs: heads * ceil(width / tile)
  ragged: width % tile != 0
  # A group's entries if all the work were spread over one wave of blocks.
  share: nnz * slabs * lanes / (2048 * multiprocessors)
  uneven: row_max > 3 * row_mean and row_max > 12
  skewed: row_max > 20 * row_mean
  ordered: sort_window == 0  # by communities
  scattered: rows == cols and nnz >= 1000000 and 4 * dia_padding * nnz >= rows * cols  # a graph, and no mesh in a good order
constants: [tile, ragged]

parameters:
  block_size: {values: [64, 128, 256, 1024], default: 256 if row_mean > 400 and packs <= 8 else 128}
  vectors:
    values: [1, 2, 4]
    default: packs / 22 if vector == 1 else 1 if packs <= 8 or row_mean > 200 and not skewed else 4 if packs >= 32 and row_mean < 8 else 2
  lanes:
    values: [1, 2, 4, 8, 16, 32]
    default: min(1.5 * packs / vectors, (128 if skewed or row_mean < 24 else 512 / vectors) / (vector * value_bytes))
  unroll: {values: [1, 2, 4, 8], default: "min(lanes, (16 if vector == 1 else 8) / vectors, 4 if row_mean < 6 else 8)"}
  piece_length:
    values: [8, 16, 32, 64, 128, 256, 512, 2048]
    default: min(256, max(16 if skewed else 32, 1.5 * share))
    acts_as: min(piece_length, row_max)
  hub_pieces: {values: [1, 2, 4], default: 1 if skewed and share < 128 and piece_length > 16 else 4}
  sort_window:
    kind: nominal
    # 0 takes the rows by their communities, so that they find their gathers in the caches. The last sorts all rows by length.
    values: [1, 1024, 0, 16777216]
    default: 1024 if skewed or uneven and lanes <= 8 and vectors < 4 else 1

restrictions:
  - unroll <= lanes and unroll * vectors <= 16
  - block_size / 32 * tile * sum_bytes <= 48000  # the warps' shares in static shared memory

worth_trying:
  - lanes >= min(4 if packs <= 8 and row_mean < 10 else 8, packs) and lanes * vectors < 2 * packs and lanes * vectors >= min(8 if vector > 1 else 32, packs)
  - vector == 1 or (vectors < 4 or row_mean < 16) and (vectors > 1 or packs <= 8 or row_mean > 12)
  - unroll * vectors >= min(4, lanes) and unroll * vectors <= (16 if vector == 1 else 8)
  - ordered or piece_length >= min(share / 2, 128, row_max) and piece_length <= max(3 * share, 32)
  - ordered or block_size == 128 or piece_length == 2048 or (row_max > 400 and row_mean > 12 if block_size == 256 else row_max <= 200)
  - ordered or hub_pieces == 4 or piece_length == 2048 or row_max * lanes > 2 * block_size * piece_length and share < 256
  - ordered or sort_window == 1 and not (skewed and row_mean > 8) or sort_window > 1 and (uneven or piece_length == 2048)
  # Many long rows of equal length, taken whole by one large block, pass each column at about the same time.
  - ordered or (sort_window > 1024) == (piece_length == 2048) and (block_size < 1024 or piece_length == 2048)
  - ordered or piece_length < 2048 or row_mean >= 100 and share >= 512 and block_size >= 256 and hub_pieces == 1 and lanes <= 8 + 24 * (vector == 1)
  - not ordered or scattered and hub_pieces == 4 and unroll == min(lanes, (16 if vector == 1 else 8) / vectors, 8) and vectors <= 2 + 2 * (vector == 1)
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
  partials: sum_bytes * slabs * hub_blocks * tile

arguments: [width, heads, task_blocks, hub_blocks, tasks, hubs, row_starts, columns, values, order, tickets, partials]

launch:
  threads: block_size
  blocks: slabs * task_blocks

# A block's rows, features and entries in flight. x stands for the gathered rows of the dense operand.
nest:
  loops:
    i: {extent: rows, tile: block_size // lanes, parallel: true}
    f: {extent: width, tile: tile, parallel: true}
    e: {extent: row_mean, tile: unroll}
  references:
    - y[i][f] += values[i][e] * x[i][e][f]
    - columns[i][e]
  distinct: {x: 1 / bundle_reuse}

cost:
  steps: min(row_max, piece_length * min(hub_pieces, max(1, row_max * lanes / (block_size * piece_length)))) / unroll + 2
  slab_bytes: min(tile, width) * value_bytes
  reorders: sort_window == 0

untuned:
  rank: 2
