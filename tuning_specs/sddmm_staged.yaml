version: 1
name: sddmm_staged
operation: sddmm
source: sddmm_staged.cu
dtypes: [float32, float64, float16, bfloat16]

terms:
  tile: lanes * vectors * vector
  ragged: width % tile != 0
  wide: width > tile
constants: [tile, ragged, wide]

parameters:
  block_size: {values: [256, 512, 1024], default: 256}
  vectors: {values: [1, 2, 4], default: 1 if packs <= 8 else 2 if packs <= 16 else 4}
  lanes: {values: [1, 2, 4, 8, 16, 32], default: 1.5 * packs / vectors}
  unroll: {values: [1, 2, 4, 8], default: "min(lanes, 4)"}
  panel_rows: {values: [32, 64, 128, 256], default: 64}
  tile_columns: {values: [32, 64, 128], default: 128}

restrictions:
  - unroll <= lanes and not wide and tile_columns * tile * value_bytes <= max_shared_bytes

worth_trying:
  - panel_reuse >= 2
  - row_mean >= 40 and row_max <= 2 * row_mean
  - lanes >= min(8, packs) and (lanes <= 8 or vectors == 4) and lanes * vectors < 2 * packs and unroll * vectors >= min(lanes, 8)
  - block_size <= panel_rows * lanes and 4 * block_size >= panel_rows * lanes and block_size * unroll * vectors <= 8192

format:
  name: column_tiles
  settings:
    panel_rows: panel_rows
    tile_columns: tile_columns

arguments: [width, heads, tile_count, tiles, runs, panel_columns, slots, order]

launch:
  threads: block_size
  blocks: heads * tile_count
  shared_bytes: most_columns * tile * value_bytes

cost:
  matrix_bytes: 2 * nnz + 4 * rows
  gathers: nnz * (0.8 + 1 / panel_reuse)
  steps: 4
