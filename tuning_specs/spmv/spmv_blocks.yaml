version: 1
name: spmv_blocks
operation: spmv
source: spmv_blocks.cu
dtypes: [float32, float64]

terms:
  area: node_unknowns * node_unknowns
  is_narrow: furthest_entry < 32000 * node_unknowns

parameters:
  block_size: {values: [128, 256], default: 128}
  lanes: {values: [2, 4, 8], default: 4}
  unroll: {values: [1, 2, 4], default: 2 if node_unknowns * value_bytes >= 24 else 4}
  mirrored: {kind: nominal, values: [0, 1], default: has_symmetric_values}

restrictions:
  - node_unknowns > 1
  - has_symmetric_values or not mirrored

worth_trying:
  - lanes * unroll <= 2 * row_max / node_unknowns and block_size == 128

format:
  name: blocks
  settings:
    unknowns: node_unknowns
    mirrored: mirrored
    narrow_columns: is_narrow

arguments: [nodes, starts, distances, homes, values]

launch:
  threads: block_size
  blocks: ceil(nodes / (block_size // (node_unknowns * lanes)))

cost:
  matrix_bytes: nnz * node_padding * (stored_bytes * (0.55 if mirrored else 1) + (4 - 2 * is_narrow + 4 * mirrored) / area)
  gathers: nnz * node_padding * (1 / area + 0.2 * mirrored)
  steps: 2 * ceil(row_max / (node_unknowns * lanes * unroll)) + 1

untuned:
  rank: 1
  when: node_unknowns > 1 and nnz >= 4000000 and dia_padding > 1.3
