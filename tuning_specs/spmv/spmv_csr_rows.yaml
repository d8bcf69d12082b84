version: 1
name: spmv_csr_rows
operation: spmv
source: spmv_csr_rows.cu
dtypes: [float32, float64]

parameters:
  block_size: {values: [128, 256, 512], default: 256}
  lanes_per_row: {values: [1, 2, 4, 8, 16, 32, 64, 128, 256], default: row_mean / (3 if nnz < 2000000 else 5)}
  unroll: {values: [2, 4, 8, 16], default: 4 if row_max <= 8 else 8}
  long_row:
    values: [2048, 256, 64, 16]
    default: 16 * lanes_per_row if row_max > 24 * lanes_per_row else 2048
    acts_as: min(long_row, row_max)

restrictions:
  - lanes_per_row <= block_size

worth_trying:
  - lanes_per_row <= max(1, row_mean / 1.5) and lanes_per_row >= min(32, row_mean / 24)
  - long_row >= 4 * lanes_per_row and min(long_row, row_max) <= 32 * lanes_per_row

format:
  name: csr_segments
  settings:
    long_row: long_row
    segment_length: 256 if nnz < 4000000 else 1024
    narrow_columns: cols <= 65536

arguments: [rows, long_row, segment_count, row_starts, columns, values, segments, pieces_in_row, tickets, slots]

launch:
  threads: block_size
  blocks: ceil(segment_count * 32 / block_size) + ceil(rows * lanes_per_row / block_size)

cost:
  matrix_bytes: nnz * ((2 if cols <= 65536 else 4) + weighted * stored_bytes) + 4 * rows
  steps: max(ceil(min(row_max, long_row) / (lanes_per_row * unroll)), 4 * (row_max > long_row)) + 1

untuned:
  rank: 3
