version: 1
name: doitgen
source: doitgen.cu
reference: reference.py

sizes: {nr: 256, nq: 256, np: 256}
operands:
  a: {shape: [nr, nq, np]}
  c4: {shape: [np, np]}
  out: {shape: [nr, nq, np], role: output}

parameters:
  tile_q: {values: [16, 32, 64, 128], default: 32}
  tile_p: {values: [16, 32, 64, 128], default: 32}
  tile_s: {values: [8, 16, 32], default: 32}
  threads_x: [16]
  threads_y: {values: [8, 16], default: 16}

restrictions:
  - tile_q * tile_p <= 64 * threads_x * threads_y

launch:
  threads: [threads_x, threads_y]
  blocks: [ceil(np / tile_p), ceil(nq / tile_q), nr]

nest:
  loops:
    r: {extent: nr, tile: 1, parallel: true}
    q: {extent: nq, tile: tile_q, parallel: true}
    p: {extent: np, tile: tile_p, parallel: true}
    s: {extent: np, tile: tile_s}
  references: out[(r*nq+q)*np+p] += a[(r*nq+q)*np+s] * c4[s*np+p]
