version: 1
name: gmres
operation: gmres
source: gmres.cu
extends: cg

parameters:
  block_size: {default: 512 if width <= 4 else 256}
  items_per_thread: {default: 1}

restrictions:
  - block_size * width <= 2048  # or the sums of its warps would not fit in shared memory
