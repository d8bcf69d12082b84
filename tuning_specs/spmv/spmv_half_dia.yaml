version: 1
name: spmv_half_dia
operation: spmv
source: spmv_half_dia.cu
dtypes: [float32, float64]

parameters:
  block_size: {values: [128, 256, 512], default: 256}
  unroll: {values: [2, 4, 7], default: 2 if row_max <= 9 else 7}

restrictions:
  - has_symmetric_values

worth_trying:
  - dia_padding <= 3

format:
  name: half_dia

arguments: [rows, diagonals, pitch, offsets, slots]

launch:
  threads: block_size
  blocks: ceil(rows / block_size)

cost:
  matrix_bytes: (nnz * dia_padding + rows) / 2 * stored_bytes
  gathers: nnz * dia_padding / 4
  steps: ceil(row_mean * dia_padding / (2 * unroll))

untuned:
  rank: 0
  when: has_symmetric_values and dia_padding <= 1.3 and rows >= 1000 * row_mean
