version: 1
name: spmm_staged
operation: spmm
source: spmm_staged.cu
dtypes: [float32, float64, float16, bfloat16]

terms:
  tile: lanes * vectors * vector
  ragged: width % tile != 0
  slabs: heads * ceil(width / tile)
constants: [tile, ragged]

parameters:
  block_size: {values: [256, 512, 1024], default: 512}
  vectors: {values: [1, 2], default: 1}
  lanes: {values: [1, 2, 4, 8, 16, 32], default: "min(8, packs)"}
  unroll: {values: [1, 2, 4, 8], default: "min(lanes, 4)"}
  panel_rows: {values: [8, 16, 32, 64, 128], default: 64}
  row_lanes: {values: [4, 8, 16, 32], default: "max(lanes, block_size / panel_rows)"}

restrictions:
  - unroll <= lanes and lanes <= row_lanes

worth_trying:
  - panel_reuse >= 2
  - row_mean >= 24 and row_max <= 8 * row_mean
  - lanes * vectors < 2 * packs and lanes <= 8 and (lanes == 8 or vectors == 1) and unroll == min(lanes, 4)
  - lanes >= min(packs, 8 if row_mean < 200 else 2)
  - row_lanes == min(32, max(lanes, block_size / panel_rows)) and block_size <= 32 * panel_rows
  - slabs * rows >= panel_rows * multiprocessors * 0.45 and panel_rows * row_lanes <= 2 * block_size

format:
  name: column_panels
  settings:
    panel_rows: panel_rows

arguments: [width, heads, rows, panel_rows, panels, panel_starts, panel_columns, row_starts, slots, values, order]

launch:
  threads: block_size
  blocks: slabs * panels
  shared_bytes: most_columns * tile * value_bytes

cost:
  matrix_bytes: nnz * (2 + weighted * value_bytes) + 4 * rows
  gathers: nnz * (0.8 + 1 / panel_reuse)
  steps: row_max * lanes / (row_lanes * unroll) / 4 + 3
