version: 1
name: spmm_panels
operation: spmm
source: spmm_panels.cu
dtypes: [float32]

terms:
  lanes: 8
  vectors: 1
  unroll: 8
  tile: 32
  slabs: heads * ceil(width / tile)
  ragged: width % tile != 0
  stage_bytes: 128 * max(stage_columns, block_size)
constants: [lanes, vectors, unroll, tile, ragged]

parameters:
  block_size: {values: [512, 1024], default: 1024 if max_shared_bytes >= 128 * 1024 else 512}
  resident: {values: [1, 2], default: 1}
  piece_length: {values: [256, 512], default: 512}
  stage_columns: {values: [512, 768, 1024, 1536], default: max_shared_bytes / 150}
  least_uses: {values: [3, 5], default: 3}

restrictions:
  - tensor_cores and vector == 4 and not (given or wide_values)
  - resident * block_size <= 1024  # the registers
  - resident * (stage_bytes + 1024) <= max_shared_bytes + 1024

worth_trying:
  - row_mean >= 100 and nnz >= 20000000 and width >= 32 and 4 * dia_padding * nnz >= rows * cols
  - block_size * resident == (1024 if max_shared_bytes >= 128 * 1024 else 512)
  - resident * stage_columns >= min(1536, max_shared_bytes / 200)

format:
  name: staged_panels
  settings:
    panel_pieces: block_size
    piece_length: piece_length
    stage_columns: stage_columns
    least_uses: least_uses
    panel_multiple: ceil(resident * multiprocessors / slabs)

arguments:
  [width, heads, panels, far_offset, first_stages, stage_starts, staged_columns, batch_starts, staged_places, far_starts,
   far_columns, endings, row_starts, values]

launch:
  threads: block_size
  blocks: slabs * panels
  shared_bytes: stage_bytes

cost:
  matrix_bytes: slabs * nnz * (3 + weighted * value_bytes)
  gathers: 0.45 * nnz
  slab_bytes: 128
  reorders: 1
  needs_record: true
