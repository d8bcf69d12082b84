# The campaign of `make campaign` and of `autotune campaign` with no file. docs/campaigns.md lists every field.
version: 1
matrices:
  - {generate: stencil, points: 7, side: 64}
  - {generate: rmat, scale: 16, edges_per_node: 16}
  - {generate: blocks, block_rows: 2000, block_size: 6, blocks_per_row: 10}
operations: [spmv]
dtypes: [float32, float64]
without_gpu: [apache1, bcsstk16, musae-github, road-COL, wave]  # the H100's recordings that are replayed with no GPU
