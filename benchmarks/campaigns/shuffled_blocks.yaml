# Dense blocks with shuffled rows and columns, of one and ten million entries, for the tensor-core kernels.
version: 1
matrices:
  - {generate: blocks, block_rows: 1000, block_size: 16, blocks_per_row: 4, shuffled: true}
  - {generate: blocks, block_rows: 10000, block_size: 16, blocks_per_row: 4, shuffled: true}
operations: [sddmm, spmm]
dtypes: float16
widths: 128
energy: none
results: ../../results/shuffled_blocks
