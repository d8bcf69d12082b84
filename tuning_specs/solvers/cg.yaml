version: 1
name: cg
operation: cg
source: cg.cu
dtypes: [float32, float64]

terms:
  systems: width
  needed_blocks: max(1, ceil(rows * width / (block_size * items_per_thread)))
constants: [systems]

parameters:
  block_size: {values: [128, 256, 512, 1024], default: 256}
  items_per_thread: {values: [1, 2, 4], default: 2}
  blocks_each:
    values: [1, 2, 4, 8]
    default: 1024 / block_size
    acts_as: min(blocks_each, ceil(needed_blocks / multiprocessors))

restrictions:
  - block_size * blocks_each <= 1024  # which leaves a thread 64 registers

format:
  name: csr

arguments: [rows]

launch:
  threads: block_size
  blocks: max(1, min(ceil(rows * width / (block_size * items_per_thread)), multiprocessors * blocks_each))

cost: {matrix_bytes: 0, gathers: 0}

untuned:
  rank: 1
