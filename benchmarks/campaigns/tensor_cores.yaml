# The suite's FEM and pruned-network matrices, for the tensor-core kernels.
version: 1
matrices:
  - ../../matrices/bcsstk16.mtx.bz2
  - ../../matrices/bcsstk29.mtx.gz
  - ../../matrices/pkustk02.mtx.gz
  - ../../matrices/dlmc-rn50-mag80-b2g4.mtx.gz
  - ../../matrices/dlmc-tf-l0-70-ffn1.mtx.gz
  - ../../matrices/dlmc-tf-mag70-ffn2.mtx.gz
operations:
  - {op: sddmm, allow_tf32: true}
  - {op: spmm, allow_tf32: true}
dtypes: [float16, float32]
widths: [32, 64, 128, 256]
energy: none
results: ../../results/tensor_cores
