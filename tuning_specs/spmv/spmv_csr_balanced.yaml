version: 1
name: spmv_csr_balanced
operation: spmv
source: spmv_csr_balanced.cu
dtypes: [float32, float64]

parameters:
  block_size: {values: [64, 128, 256, 512, 1024], default: 1024 if nnz >= 8000000 else 128}
  items_per_lane: {values: [4, 8, 16], default: 16 if nnz >= 8000000 else 8}
  staged_output: {kind: nominal, values: [0, 1], default: block_size == 128 and row_mean < 6}
  cached_columns:
    values: [0, 4096, 12288, 24576, 49152]
    default: 0 if block_size < 1024 else 196608 / value_bytes if max_shared_bytes > 200000 else 49152 / value_bytes

restrictions:
  - staged_output * block_size * items_per_lane * value_bytes <= 32768
  - (cached_columns + 1 + staged_output * block_size * items_per_lane) * value_bytes + 16 <= max_shared_bytes

worth_trying:
  - not staged_output or row_mean < 32
  - block_size == 1024 if cached_columns else block_size <= 512
  # Every multiprocessor fills its own cache, which must be a small part of the work.
  - cached_columns * multiprocessors * 2 <= nnz and cached_columns <= 3 * cols
  - not cached_columns or slice_padding > 1.2

format:
  name: csr_tiles
  settings:
    items_per_lane: items_per_lane
    cached_columns: cached_columns
    narrow_columns: cols + cached_columns < 32768
    spans: multiprocessors * block_size // 32 if cached_columns else 0

arguments: [tile_count, span_tiles, codes, values, first_rows, shared_rows, popular_columns, tickets, slots]

launch:
  threads: block_size
  blocks: ceil(ceil(tile_count / span_tiles) * 32 / block_size)
  shared_bytes: (cached_columns + 1) * value_bytes if cached_columns else 0

cost:
  matrix_bytes: (nnz + rows / 2) * ((2 if cols + cached_columns < 32768 else 4) + weighted * stored_bytes)
  gathers: nnz * (0.6 if cached_columns else 1)
  steps: 4 + items_per_lane / 4

untuned:
  rank: 2
  when: nnz >= 8000000 and slice_padding >= 6
