version: 1
name: sddmm_strips
operation: sddmm
source: sddmm_strips.cu
dtypes: [float32, float16, bfloat16]

terms:
  planes: 1 if value_bytes == 2 else 2 if tf32 else 3
  step_columns: 16 * block_size // panel_rows
  depth: 16 * ceil(width / 16)
  ragged: width != depth
  stage_bytes: planes * (panel_rows + step_columns) * (2 * depth + 16) + 80 * block_size
constants: [planes, depth, ragged]

parameters:
  block_size:
    values: [128, 256, 384, 512]
    default: 128 if width * planes > 384 or planes * 128 * (2 * depth + 16) + 20480 >= max_shared_bytes else 256
  panel_rows: {values: [32, 64, 128], default: 64}
  resident: {values: [1, 2, 3], default: 1}

restrictions:
  - tensor_cores and width <= 256
  - block_size % (2 * panel_rows) == 0 and block_size * resident <= 1024 and step_columns <= 128
  - stage_bytes < max_shared_bytes

worth_trying:
  # Bundles serve what reuse lies within a few rows.
  - panel_reuse >= max(6, 4 * bundle_reuse)
  - resident == 1 or block_size <= 256
  - resident * (stage_bytes + 1040) <= max_shared_bytes + 1024
  # The registers of the fetched rows.
  - depth * value_bytes * 4 / panel_rows + 50 <= min(255, 65536 / (block_size * resident))

format:
  name: strips
  settings:
    panel_rows: panel_rows
    wanted_tasks: multiprocessors * resident // heads

arguments: [width, heads, rows, task_count, tasks, used_columns, masks, columns, order]

launch:
  threads: block_size
  blocks: heads * task_count
  shared_bytes: stage_bytes

cost:
  matrix_bytes: nnz
  gathers: nnz * (2.5 + 0.7 * planes) / panel_reuse
  steps: 6
  needs_record: true
