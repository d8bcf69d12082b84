version: 1
name: attention_heads
operation: attention
source: attention_heads.cu
extends: attend

terms:
  gathered: 2 * vectors

parameters:
  vectors:
    default: 16 if packs > 256 else 8 if packs > 128 else 4 if packs > 64 else 2 if packs > 32 or packs % 2 == 0 and vector <= 4 else 1
  lanes: {default: "max(head_lanes, min(1.4 * heads * head_lanes, 128 / (items * value_bytes)))"}

worth_trying:
  - many_heads

untuned:
  rank: 0
  when: many_heads and max(width, value_width) * value_bytes < 128
