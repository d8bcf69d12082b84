version: 1
name: spmm_panels
operation: spmm
source: spmm_panels.cu
dtypes: [float32, float16, bfloat16]

terms:
  lanes: 8
  vectors: 1
  unroll: 8
  tile: 8 * vector
  slabs: heads * ceil(width / tile)
  ragged: width % tile != 0
  stage_bytes: max(128 * stage_columns, 4 * tile * block_size)
constants: [lanes, vectors, unroll, tile, ragged]

parameters:
  block_size: {values: [256, 512, 640, 768, 1024], default: 4096 / vector}
  resident: {values: [1, 2], default: 1}
  piece_length: {values: [256, 512, 1024], default: 512}
  stage_columns: {values: [512, 768, 1024, 1280, 1536, 1792], default: max_shared_bytes / 150}
  least_uses: {values: [2, 3, 5, 8], default: 5}

restrictions:
  - tensor_cores and vector * value_bytes == 16 and not (given or wide_values)
  - resident * block_size * (tile + 32) <= 65536  # the registers
  - resident * (stage_bytes + 1024) <= max_shared_bytes + 1024

worth_trying:
  - row_mean >= 100 and nnz >= 20000000 and width * value_bytes >= 128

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
  reorders: 1
  needs_record: true
