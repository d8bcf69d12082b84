version: 1
name: attention_strips
operation: attention
source: attention_strips.cu
dtypes: [float32, float16, bfloat16]

terms:
  planes: 1 if value_bytes == 2 else 2 if tf32 else 3
  step_columns: 16 * block_size // panel_rows
  depth: 16 * ceil(width / 16)
  tile: min(slab_features, 16 * ceil(value_width / 16))
  slabs: heads * ceil(value_width / tile)
  ragged: width != depth or value_width % tile != 0
  plane_bytes: (panel_rows + step_columns) * (2 * depth + 16) + step_columns * (2 * tile + 16)
  stage_bytes: max(planes * plane_bytes, 2 * block_size * (tile + 8))
constants: [planes, depth, tile, ragged]

parameters:
  block_size:
    values: [128, 256, 384, 512]
    default: 128 if width * planes > 384 or planes * (256 * depth + 19456) >= max_shared_bytes else 256
  panel_rows: {values: [32, 64, 128], default: 64}
  slab_features:
    values: [32, 64, 128]
    # The largest whose stage fits beside the queries and keys of 128 threads.
    default: >-
      128 if planes * (192 * depth + 10240) < max_shared_bytes else
      64 if planes * (192 * depth + 6144) < max_shared_bytes else 32
    acts_as: tile
  resident: {values: [1, 2, 3], default: 1}

restrictions:
  - tensor_cores and width <= 256
  - block_size % (2 * panel_rows) == 0 and block_size * resident <= 1024 and step_columns <= 128
  - stage_bytes < max_shared_bytes

worth_trying:
  # Bundles serve what reuse lies within a few rows.
  - panel_reuse >= 6 and (panel_reuse >= 4 * bundle_reuse or value_bytes == 2)
  - 2 * tile > min(64, value_width) and (resident == 1 or block_size == 128) and (panel_rows < 128 or depth > 128)
  - resident * (stage_bytes + 1040) <= max_shared_bytes + 1024
  # The registers of the fetched rows and the sums.
  - max(depth, tile) * value_bytes * 4 / panel_rows + tile / 2 + 50 <= min(255, 65536 / (block_size * resident))

format:
  name: strips
  settings:
    panel_rows: panel_rows
    wanted_tasks: multiprocessors * resident // slabs

workspace:
  tickets: 8 * slabs * split_tasks
  partials: 4 * slabs * split_tasks * panel_rows * (tile + 8)

arguments:
  [width, value_width, heads, rows, task_count, split_tasks, tasks, used_columns, masks, row_starts, columns, order,
   tickets, partials]

launch:
  threads: block_size
  blocks: slabs * task_count
  shared_bytes: stage_bytes

cost:
  matrix_bytes: nnz
  gathers: nnz * (2.5 + 0.7 * planes) / panel_reuse * (depth * slabs / heads + value_width) / (width + value_width)
  steps: 24
  needs_record: true
