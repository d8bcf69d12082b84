version: 1
name: spmv_dia
operation: spmv
source: spmv_dia.cu
dtypes: [float32, float64]

parameters:
  block_size: {values: [128, 256, 512], default: 256}
  prefetch_factor: {values: [0, 2, 3, 4, 8], default: 8}
  prefetch_type: {kind: nominal, values: [0, 1], default: 1, when: prefetch_factor > 0}
  special_loads: {kind: nominal, values: [0, 1], default: 0}
  staged_offsets: {kind: nominal, values: [0, 1], default: 0}
  rows_per_thread: {values: [1, 2], default: 1}

worth_trying:
  - dia_padding <= 3
  - rows_per_thread == 1 or rows >= 2048 * multiprocessors

# One thread for each row, 256 to a block, and nothing else: what tuning is compared with.
fixed: {block_size: 256, prefetch_factor: 0, prefetch_type: 0, special_loads: 0, staged_offsets: 1, rows_per_thread: 1}

format:
  name: dia

arguments: [rows, cols, diagonals, pitch, offsets, slots]

launch:
  threads: block_size
  blocks: ceil(rows / (block_size * rows_per_thread))

cost:
  matrix_bytes: nnz * dia_padding * (stored_bytes if weighted else 1)
  gathers: nnz * dia_padding / 4
  steps: ceil(row_mean * dia_padding / max(2, prefetch_factor))

untuned:
  rank: 1
  when: dia_padding <= 1.3 and rows >= 1000 * row_mean
