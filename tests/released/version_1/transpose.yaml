# A kernel in C is tuned and run on the processor, and has no `launch`.
version: 1
name: transpose
source: transpose.c
reference: reference.py
dtypes: [float32]

sizes: {rows: 1024, cols: 1024}
operands:
  a: {shape: [rows, cols]}
  out: {shape: [cols, rows], role: output}

parameters:
  tile_i: {values: [8, 32, 256], default: 32}
  tile_j: {values: [8, 32, 256], default: 32}
