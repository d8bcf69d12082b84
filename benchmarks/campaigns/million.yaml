# For the study of first calls, which takes those of the matrices that have up to 1.1 million entries.
version: 1
matrices:
  - ../../matrices
  - {generate: stencil, points: 5, side: 448}
  - {generate: rmat, scale: 16, edges_per_node: 17}
  - {generate: blocks, block_rows: 1950, block_size: 8, blocks_per_row: 8}
operations: [spmv, spmm, sddmm, softmax, attention]
dtypes: float32
widths: 128
