version: 1
name: spmm_tiles
operation: spmm
source: spmm_tiles.cu
dtypes: [float32, float16, bfloat16]

terms:
  row_bytes: width * value_bytes
  slab_items: 128 * spans // value_bytes
  slabs: heads * ceil(width / slab_items)
  ragged: width % slab_items != 0
  tile_reuse: max(1, min(16, (bundle_reuse + panel_reuse) / 2), 16 * row_mean / max(1, cols))
constants: [ragged]

parameters:
  block_size: {values: [32, 64, 128, 256, 512], default: 128 if row_mean > 100 else 64}
  spans: {values: [1, 2], default: 1}
  unroll: {values: [1, 2, 4], default: 1}
  reorder: {kind: nominal, values: [0, 1], default: 0}
  similarity: {values: [10, 30, 50], default: 30, when: reorder}
  density: {values: [0, 10, 20, 30, 50, 110], default: 0}
  warp_steps: {values: [4, 8, 16, 64], default: 16}

restrictions:
  - tensor_cores and (value_bytes == 2 or tf32) and not (maximum or minimum) and not wide_values
  - slab_items <= 128 and slab_items * block_size <= 32768 and spans * unroll <= 4

worth_trying:
  - row_mean >= 16 and (reorder or tile_reuse >= 1.5)
  - block_size <= 4 * row_mean and block_size >= min(128, row_mean / 4)
  - spans == 1 or row_bytes >= 512 and unroll == 1
  - unroll == 1 or unroll == (2 if block_size < 128 or value_bytes == 4 else 4) and block_size != 512
  - warp_steps == 16 or warp_steps >= 8 and row_max > 200 and (warp_steps == 8 or block_size == 512)
  # The thresholds are varied on one shape.
  - density <= 10 and (not reorder or similarity == 30 and row_mean < 200) or block_size == 64 + 64 * (row_mean > 100) and spans * unroll == 1 and warp_steps == 16
  - density != 20 and density != 50 and (not reorder or similarity == 30 or density == 0) and (density <= 100 or not reorder)

format:
  name: tiles_for_sums
  settings:
    similarity: similarity * reorder
    density: density
    piece_steps: block_size // 32 * warp_steps

workspace:
  tickets: 4 * slabs * split_tasks
  partials: 4 * slabs * split_tasks * 16 * slab_items

arguments:
  [width, heads, dense_entries, task_count, split_tasks, tasks, panel_rows, tile_columns, bitmaps, tile_starts, positions,
   tile_values, rest_starts, rest_columns, row_starts, columns, values, order, tickets, partials]

launch:
  threads: block_size
  blocks: slabs * task_count
  shared_bytes: block_size // 32 * 16 * (slab_items + 16 // value_bytes) * 4

cost:
  matrix_bytes: nnz * (2 + weighted * value_bytes + 4 * given)
  gathers: nnz * (1 if density > 100 else 0.1 + 1 / max(tile_reuse, 4 * reorder))
  steps: 2 * min(warp_steps, 32 * row_max / tile_reuse / block_size) + 4
  reorders: reorder
  needs_record: true
