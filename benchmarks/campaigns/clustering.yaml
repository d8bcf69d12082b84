# The suite's matrices that have dense tiles, for the study of row clustering.
version: 1
matrices:
  - ../../matrices/bcsstk16.mtx.bz2
  - ../../matrices/bcsstk29.mtx.gz
  - ../../matrices/pkustk02.mtx.gz
  - ../../matrices/dlmc-rn50-mag80-b2g4.mtx.gz
  - ../../matrices/dlmc-tf-l0-70-ffn1.mtx.gz
  - ../../matrices/dlmc-tf-mag70-ffn2.mtx.gz
  - ../../matrices/docword-kos.mtx.gz
  - ../../matrices/BlogCatalog.mtx.gz
