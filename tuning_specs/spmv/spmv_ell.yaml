version: 1
name: spmv_ell
operation: spmv
source: spmv_ell.cu
dtypes: [float32, float64]

parameters:
  block_size: {values: [128, 256, 512, 1024], default: 256}
  threads_per_row: {values: [1, 2, 4, 8, 16, 32], default: "min(8, row_max / 6, 1024 * multiprocessors / max(rows, 1))"}
  prefetch_factor: {values: [0, 2, 4, 8], default: 8}
  special_loads: {kind: nominal, values: [0, 1], default: 0}
  disable_unroll: {kind: nominal, values: [0, 1], default: 1}
  break_at_padding: {kind: nominal, values: [0, 1], default: 0, when: prefetch_factor == 0}

restrictions:
  - 32 * threads_per_row <= block_size

worth_trying:
  - ell_padding <= 3
  - threads_per_row <= max(1, row_max / 2) and (threads_per_row == 1 or rows * threads_per_row <= 4096 * multiprocessors)
  - threads_per_row >= min(8, row_max / 16, 256 * multiprocessors / max(rows, 1))
  - block_size <= 512 or threads_per_row == 32

# One thread for each row, 256 to a block, and nothing else: what tuning is compared with.
fixed: {block_size: 256, threads_per_row: 1, prefetch_factor: 0, special_loads: 0, disable_unroll: 0, break_at_padding: 0}

format:
  name: ell

arguments: [rows, width, pitch, columns, values]

launch:
  threads: block_size
  blocks: ceil(rows * threads_per_row / block_size)

cost:
  matrix_bytes: nnz * ell_padding * (4 + weighted * stored_bytes)
  steps: ceil(row_max / (threads_per_row * max(2, prefetch_factor)))
