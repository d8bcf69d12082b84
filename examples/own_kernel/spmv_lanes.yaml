version: 1
name: spmv_lanes
operation: spmv  # this gives it a reference, and the operands x, y, alpha and beta
source: spmv_lanes.cu
dtypes: [float32, float64]

parameters:
  block_size: {values: [128, 256], default: 256}
  lanes: {values: [1, 4, 16, 32], default: row_mean / 4}

# These come before the operands.
format: {name: csr}
arguments: [rows, row_starts, columns, values]

launch:
  threads: block_size
  blocks: ceil(rows * lanes / block_size)
