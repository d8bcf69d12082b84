version: 1
name: sddmm_balanced
operation: sddmm
source: sddmm_balanced.cu
dtypes: [float32, float64, float16, bfloat16]

terms:
  tile: lanes * vectors * vector
  ragged: width % tile != 0
  wide: width > tile
constants: [tile, ragged, wide]

parameters:
  block_size: {values: [128, 256], default: 256}
  vectors: {values: [1, 2, 4], default: 1 if packs <= 8 else 2 if packs <= 64 else 4}
  lanes: {values: [1, 2, 4, 8, 16, 32], default: 1.5 * packs / vectors}
  unroll: {values: [1, 2, 4, 8], default: "min(lanes, 4 / vectors)"}
  stream_queries: {kind: nominal, values: [0, 1], default: 0}

restrictions:
  - unroll <= lanes and unroll * vectors <= 8

worth_trying:
  - row_mean <= 8
  - lanes >= min(8, packs / 2) and lanes * vectors < 2 * packs and lanes * vectors >= min(128, packs)
  - unroll * vectors >= min(2, lanes)
  - not stream_queries or row_mean < 14 and (rows + cols) * heads * width * value_bytes > 20000000

format:
  name: coo

arguments: [width, heads, entries, entry_rows, columns, order]

launch:
  threads: block_size
  blocks: heads * ceil(entries * lanes / (block_size * unroll))

cost:
  matrix_bytes: 8 * nnz
  gathers: nnz * 1.25
  steps: 2

untuned:
  rank: 1
  when: row_mean <= 4.5 and packs <= 8
