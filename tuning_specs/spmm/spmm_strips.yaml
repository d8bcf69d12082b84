version: 1
name: spmm_strips
operation: spmm
source: spmm_strips.cu
dtypes: [float32, float16, bfloat16]

terms:
  planes: 1 if value_bytes == 2 else 2 if tf32 else 3
  step_columns: 16 * block_size // panel_rows
  tile: min(slab_features, 16 * ceil(width / 16))
  slabs: heads * ceil(width / tile)
  ragged: width % tile != 0
  stage_bytes: max(planes * step_columns * (2 * tile + 16), 2 * block_size * (tile + 8))
constants: [planes, tile, ragged]

parameters:
  block_size: {values: [128, 256, 384, 512], default: 256}
  panel_rows: {values: [32, 64, 128], default: 64}
  slab_features: {values: [32, 64, 128], default: 64, acts_as: tile}
  resident: {values: [1, 2, 3], default: 1}

restrictions:
  - tensor_cores and not (maximum or minimum) and not wide_values
  - block_size % (2 * panel_rows) == 0 and block_size * resident <= 1024 and step_columns <= 128
  - stage_bytes < max_shared_bytes

worth_trying:
  # Bundles serve what reuse lies within a few rows.
  - panel_reuse >= max(6, 4 * bundle_reuse)
  - (resident == 1 or block_size == 128) and (panel_rows < 128 or block_size == 512)
  - resident * (stage_bytes + 1040) <= max_shared_bytes + 1024
  # The registers of the fetched rows and the sums.
  - tile * value_bytes * 4 / panel_rows + tile / 2 + 16 * (weighted or given) + 50 <= min(255, 65536 / (block_size * resident))

format:
  name: strips
  settings:
    panel_rows: panel_rows
    wanted_tasks: multiprocessors * resident // slabs

workspace:
  tickets: 8 * slabs * split_tasks
  partials: 4 * slabs * split_tasks * panel_rows * (tile + 8)

arguments:
  [width, heads, rows, task_count, split_tasks, tasks, used_columns, masks, row_starts, columns, values, order, tickets,
   partials]

launch:
  threads: block_size
  blocks: slabs * task_count
  shared_bytes: stage_bytes

cost:
  matrix_bytes: nnz * (1 + (weighted or given) * value_bytes)
  gathers: nnz * (2.5 + 0.7 * planes * (1 + (weighted or given)) / 2) / panel_reuse
  steps: 12
  needs_record: true
