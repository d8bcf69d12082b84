version: 1
name: spmv_communities
operation: spmv
source: spmv_communities.cu
dtypes: [float32, float64]

parameters:
  items_per_lane: {values: [4, 8, 16], default: 8}
  cached_columns: {values: [4096, 12288, 24576], default: 98304 / value_bytes if max_shared_bytes > 100000 else 4096}
  waves: {values: [1, 2], default: 2}

terms:
  block_size: 1024
  staged_output: 0
constants: [block_size, staged_output]

restrictions:
  - (cached_columns + 2) * value_bytes + 16 <= max_shared_bytes

worth_trying:
  # Every multiprocessor fills its own cache, which must be a small part of the work.
  - nnz >= 8000000 and cached_columns * multiprocessors * waves * 8 <= nnz and rows == cols and 4 * dia_padding * nnz >= rows * cols

format:
  name: community_tiles
  settings:
    items_per_lane: items_per_lane
    cached_columns: cached_columns
    narrow_columns: cols + cached_columns < 32768
    spans: waves * multiprocessors * block_size // 32
    runs: waves * multiprocessors

arguments: [tile_count, span_tiles, codes, values, first_rows, shared_rows, popular_columns, row_order, tickets, slots]

launch:
  threads: block_size
  blocks: ceil(ceil(tile_count / span_tiles) * 32 / block_size)
  shared_bytes: (cached_columns + 1) * value_bytes

cost:
  matrix_bytes: (nnz + rows / 2) * (4 + weighted * stored_bytes) + 4 * rows
  gathers: 0.3 * nnz
  steps: 4 + items_per_lane / 4
  reorders: 1
  needs_record: true
