version: 1
name: attend_backward_rows
operation: attend_backward_rows
source: attend_backward_rows.cu
extends: attend

terms:
  words: 2 * (1 if gat else items) + 3

parameters:
  unroll: {default: "min(lanes, 16 / gathered, 2 if row_mean < 4 or gat or gatv2 else 4)"}
