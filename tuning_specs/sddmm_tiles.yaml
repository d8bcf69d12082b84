version: 1
name: sddmm_tiles
operation: sddmm
source: sddmm_tiles.cu
dtypes: [float32, float16, bfloat16]

terms:
  row_bytes: width * value_bytes
  ragged: row_bytes % (64 * depth) != 0
  wide: row_bytes > 64 * depth
  rest_batch: 16
  tile_reuse: max(1, min(16, (bundle_reuse + panel_reuse) / 2), 16 * row_mean / max(1, cols))
constants: [ragged, wide, rest_batch]

parameters:
  block_size: {values: [64, 128, 256], default: 128}
  depth: {values: [1, 2, 4, 8], default: "min(4, 1.3 * row_bytes / 64)"}
  reorder: {kind: nominal, values: [0, 1], default: 0}
  similarity: {values: [10, 30, 50], default: 30, when: reorder}
  density: {values: [0, 10, 20, 30, 50, 110], default: 20}
  piece_tiles: {values: [1, 2, 4, 8, 16], default: nnz / (4000 * multiprocessors)}

restrictions:
  - tensor_cores and (value_bytes == 2 or tf32)

worth_trying:
  - row_mean >= 16 and (reorder or tile_reuse >= 1.5)
  - 32 * depth < max(33, row_bytes) and 64 * depth >= min(256, row_bytes) and block_size == 128
  - piece_tiles <= max(4, nnz / (1000 * multiprocessors)) and piece_tiles >= min(4, nnz / (16000 * multiprocessors))
  - density <= 100 or piece_tiles == 4 and (not reorder or similarity == 30)

format:
  name: tiles_for_scores
  settings:
    similarity: similarity * reorder
    density: density
    piece_tiles: piece_tiles

arguments:
  [width, heads, entries, dense_entries, task_count, tasks, panel_rows, tile_columns, bitmaps, tile_starts, positions,
   rest_pairs]

launch:
  threads: block_size
  blocks: heads * ceil((task_count + ceil((entries - dense_entries) / rest_batch)) * 32 / block_size)

cost:
  matrix_bytes: 6 * nnz
  gathers: nnz * (2 if density > 100 else 0.1 + 1 / max(tile_reuse, 4 * reorder))
  steps: 2 * piece_tiles + 2
  reorders: reorder
  needs_record: true
