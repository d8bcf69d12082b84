# Six matrices of different classes, for comparing GPU models.
version: 1
matrices:
  - ../../matrices/pkustk02.mtx.gz
  - ../../matrices/road-COL.mtx.gz
  - ../../matrices/cnr-2000.mtx.gz
  - ../../matrices/dlmc-tf-mag70-ffn2.mtx.gz
  - {generate: stencil, points: 27, side: 100}
  - {generate: rmat, scale: 20, edges_per_node: 16}
operations:
  - {op: spmv, dtypes: [float32, float64]}
  - {op: attention, dtypes: float32, widths: [32, 128]}
  - {op: attention, dtypes: float16, widths: 128}
energy: none
results: ../../results/cards
