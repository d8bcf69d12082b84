version: 1
name: spmv_sell
operation: spmv
source: spmv_sell.cu
dtypes: [float32, float64]

parameters:
  block_size: {values: [128, 256, 512], default: 256}
  lanes_per_row: {values: [1, 2, 4, 8, 16, 32], default: "min(row_mean / 4, 1024 * multiprocessors / max(rows, 1))"}
  slices_per_warp: {values: [1, 2, 4], default: 2}
  unroll: {values: [2, 4, 8], default: 4}

restrictions:
  - slices_per_warp * unroll <= 16

worth_trying:
  - lanes_per_row <= max(1, row_mean / 2) and (lanes_per_row == 1 or rows * lanes_per_row <= 8192 * multiprocessors)
  - lanes_per_row >= min(32, row_mean / 24, 256 * multiprocessors / max(rows, 1))
  - slices_per_warp == 1 or rows * lanes_per_row >= 512 * multiprocessors * slices_per_warp
  # One warp walks the longest row alone.
  - row_max <= max(64 * lanes_per_row, nnz / 20000)

format:
  name: sell
  settings:
    lanes_per_row: lanes_per_row

arguments: [rows, slice_count, slices, low_halves, high_halves, values]

launch:
  threads: block_size
  blocks: ceil(slice_count * 32 / (block_size * slices_per_warp))

cost:
  matrix_bytes: nnz * min(slice_padding, 2) * (2 + weighted * stored_bytes)
  steps: ceil(row_max / (lanes_per_row * unroll)) + 1

untuned:
  rank: 2
  when: nnz >= 4000000 and slice_padding <= 1.3 and row_max <= 256
