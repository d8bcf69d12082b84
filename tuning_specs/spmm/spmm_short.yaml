version: 1
name: spmm_short
operation: spmm
source: spmm_short.cu
dtypes: [float32, float64, float16, bfloat16]

terms:
  tile: lanes * vectors * vector
  ragged: width % tile != 0
constants: [tile, ragged]

parameters:
  block_size: {values: [128, 256], default: 128}
  vectors: {values: [1, 2, 4], default: 1 if packs <= 32 else 2}
  lanes: {values: [1, 2, 4, 8, 16, 32], default: 1.5 * packs / vectors}
  rows_per_group: {values: [1, 2, 4], default: 2}
  unroll: {values: [1, 2, 4, 8], default: 2}

restrictions:
  - vectors * rows_per_group * unroll <= 16

worth_trying:
  - row_mean <= 16 and row_max <= 64 and block_size == 128
  - lanes >= min(4 if packs <= 8 and row_mean < 10 else 8, packs) and lanes * vectors < 2 * packs and lanes * vectors >= min(8 if vector > 1 else 32, packs)
  - vectors * rows_per_group * unroll >= 4 and vectors * rows_per_group * unroll <= 8
  - unroll <= 2 * row_mean and (vectors <= 2 or vector == 1)

format:
  name: csr

arguments: [width, heads, rows, row_starts, columns, values, order]

launch:
  threads: block_size
  blocks: heads * ceil(width / tile) * ceil(rows * lanes / (block_size * rows_per_group))

cost:
  steps: ceil(row_max / unroll) + 1

untuned:
  rank: 1
  when: row_mean <= 5 and row_max <= 40 and packs <= 8
