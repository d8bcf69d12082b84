# The operations of training, and the variants that the suite leaves out. The graphs are their own transposes.
version: 1
matrices:
  - ../../graphs/ogbn-arxiv.npz
  - ../../matrices/musae-github.mtx.gz
  - {generate: communities, nodes: 120000, edges: 16000000, fine: 400, coarse: 6000, in_fine: 0.2, in_coarse: 0.5, seed: 1}
operations:
  - {op: attention, heads: 4}
  - {op: attention, heads: 8, widths: 8, bias: true}
  - {op: attend, heads: 4, dropout: true, shared_bias: true}
  - {op: attend, heads: 4, score: gat}
  - {op: attend, heads: 4, score: gatv2}
  - {op: attend_backward_rows, heads: 4, dtypes: [float32, bfloat16]}
  - {op: attend_backward_rows, heads: 8, widths: 8}
  - {op: attend_backward_rows, widths: 128}
  - {op: attend_backward_rows, heads: 4, score: gat}
  - {op: attend_backward_rows, heads: 4, score: gatv2}
  - {op: attend_backward_columns, heads: 4, dtypes: [float32, bfloat16]}
  - {op: attend_backward_columns, heads: 8, widths: 8}
  - {op: attend_backward_columns, widths: 128}
  - {op: attend_backward_columns, heads: 4, score: gat}
  - {op: attend_backward_columns, heads: 4, score: gatv2}
  - {op: extremes, reduce: max, widths: 128}
  - {op: extremes_backward, reduce: max, widths: 128}
  - {op: gine, widths: 64}
  - {op: gine_backward, widths: 64}
  - {op: spmm, values: true, widths: 128}
  - {op: spmm, reduce: mean, widths: 128}
  - {op: spmm, reduce: max, widths: 128}
dtypes: float32
widths: 32
strategy: hierarchical
max_evaluations: 16
energy: none
results: ../../results/learning
