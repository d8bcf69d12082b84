version: 1
name: sddmm_rows
operation: sddmm
source: sddmm_rows.cu
dtypes: [float32, float64, float16, bfloat16]

terms:
  tile: lanes * vectors * vector
  ragged: width % tile != 0
  wide: width > tile
  # A group's entries if all the work were spread over one wave of blocks.
  share: nnz * heads * lanes / (2048 * multiprocessors)
  uneven: row_max > 3 * row_mean and row_max > 12
  skewed: row_max > 20 * row_mean
  ordered: sort_window == 0  # by communities
  scattered: rows == cols and nnz >= 1000000 and 4 * dia_padding * nnz >= rows * cols  # a graph, and no mesh in a good order
constants: [tile, ragged, wide]

parameters:
  block_size: {values: [64, 128, 256, 512, 1024], default: 128}
  vectors: {values: [1, 2, 4], default: 1 if packs <= 8 else 2 if packs <= 16 or packs <= 64 and row_mean > 40 else 4}
  lanes: {values: [1, 2, 4, 8, 16, 32], default: 1.5 * packs / vectors}
  unroll: {values: [1, 2, 4, 8], default: "min(lanes, (16 if vector == 1 else 8) / vectors, 4 if row_mean < 6 else 8)"}
  piece_length:
    values: [8, 16, 32, 64, 128, 256]
    default: share if packs <= 8 or skewed else 1.5 * share
    acts_as: min(piece_length, row_max)
  sort_window:
    kind: nominal
    # So that gathers are found in the caches, -1 puts pieces over the same columns together, and 0 does so in communities.
    values: [1, 1024, 0, -1]
    default: 1024 if skewed or uneven and lanes <= 8 and vectors < 4 else 1
  stream_queries: {kind: nominal, values: [0, 1], default: 0}

restrictions:
  - unroll <= lanes and unroll * vectors <= 16

worth_trying:
  - lanes >= min(8, packs / 2) and lanes * vectors < 2 * packs and lanes * vectors >= min(128, packs)
  - vectors > 1 or packs <= 16 or row_mean > 200 or skewed and row_mean > 12
  - unroll * vectors >= min(8 if vectors == 4 else 4, lanes) and (unroll * vectors <= 8 or vectors == 2)
  - ordered or sort_window < 0 or piece_length >= min(share / 3, 64, row_max) and piece_length <= max(3 * share, 32)
  - ordered or block_size < 256 or block_size == 256 and (vectors == 4 or sort_window < 0)
  - sort_window <= 1 or uneven
  - ordered or sort_window > 0 or row_mean >= 8 and bundle_reuse < 1.3
  - sort_window >= 0 or (row_mean >= 40 or skewed) and block_size >= 128 and lanes <= 8 + 8 * (packs > 32) + 16 * (packs > 64 or vector == 1)
  - sort_window >= 0 or piece_length >= 16 and piece_length <= max(16, min(64, 2 * share))
  - ordered or not stream_queries or row_mean < 14 and (rows + cols) * heads * width * value_bytes > 20000000
  - not ordered or scattered and unroll == min(lanes, (16 if vector == 1 else 8) / vectors, 8) and (vectors > 1 or packs <= 16) and not stream_queries
  - not ordered or block_size >= 128 and (block_size < 1024 or row_mean >= 100) and (piece_length == 32 or piece_length == 64)

format:
  name: row_pieces
  settings:
    piece_length: piece_length
    sort_window: sort_window

arguments: [width, heads, task_count, tasks, columns, order]

launch:
  threads: block_size
  blocks: heads * ceil(task_count * lanes / block_size)

cost:
  steps: min(row_max, piece_length) / unroll + 2
  reorders: sort_window == 0

untuned:
  rank: 2
