version: 1
name: attend_backward_columns
operation: attend_backward_columns
source: attend_backward_columns.cu
extends: attend

terms:
  words: items + (1 if gat else items)
  gathered: vectors * ((1 if gat else 2) + edged)

parameters:
  vectors: {default: 16 if packs > 256 else 8 if packs > 128 else 4 if packs > 64 else 2 if packs > 32 else 1}
  lanes: {default: "max(head_lanes, min(1.4 * heads * head_lanes, 128 / (items * value_bytes)))"}
  unroll: {default: "min(lanes, 8 / gathered, 4 if gat or vector > 4 else 2)"}
