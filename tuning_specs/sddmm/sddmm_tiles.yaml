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
  block_size: {values: [32, 64, 128, 256], default: 128}
  depth: {values: [1, 2, 4], default: 1.3 * row_bytes / 64}
  reorder: {kind: nominal, values: [0, 1], default: 0}
  similarity: {values: [10, 30, 50], default: 30, when: reorder}
  density: {values: [0, 10, 20, 30, 50, 110], default: 10}
  warp_tiles: {values: [1, 2, 3, 4], default: 2}

restrictions:
  - tensor_cores and (value_bytes == 2 or tf32)

worth_trying:
  - row_mean >= 16 and (reorder or tile_reuse >= 1.5)
  - 32 * depth < max(33, row_bytes) and 64 * depth >= min(256, row_bytes)
  - block_size == 128 and warp_tiles > 1 and (warp_tiles < 4 or depth < 4) or block_size == 64 and warp_tiles == 3
  # The thresholds are varied on one shape.
  - density <= 10 and (not reorder or similarity == 30) or block_size == 128 and warp_tiles == 2
  - density != 20 and (not reorder or similarity == 30 or density == 10) and (density <= 100 or not reorder)

format:
  name: tiles_for_scores
  settings:
    similarity: similarity * reorder
    density: density
    piece_tiles: block_size // 32 * warp_tiles

arguments:
  [width, heads, entries, dense_entries, task_count, task_rows, task_columns, task_starts, cells, positions, rest_pairs]

launch:
  threads: block_size
  blocks: heads * (task_count + ceil((entries - dense_entries) / rest_batch * 32 / block_size))

cost:
  matrix_bytes: 6 * nnz
  gathers: nnz * (2 if density > 100 else 0.1 + 1 / max(tile_reuse, 4 * reorder))
  steps: warp_tiles + 2
  reorders: reorder
  needs_record: true
