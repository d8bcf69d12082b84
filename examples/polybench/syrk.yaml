version: 1
name: syrk
source: syrk.cu
reference: reference.py

sizes: {n: 4096, m: 1024}
operands:
  a: {shape: [n, m]}
  c: {shape: [n, n], role: updated}
  alpha: {default: 1.5}
  beta: {default: 0.5}

parameters:
  tile_i: {values: [16, 32, 64, 128], default: 32}
  tile_j: {values: [16, 32, 64, 128], default: 32}
  tile_k: {values: [8, 16, 32], default: 32}
  threads_x: [16]
  threads_y: {values: [8, 16], default: 16}

restrictions:
  - tile_i * tile_j <= 64 * threads_x * threads_y

launch:
  threads: [threads_x, threads_y]
  blocks: [ceil(n / tile_j), ceil(n / tile_i)]

nest:
  loops:
    i: {extent: n, tile: tile_i, parallel: true}
    j: {extent: i + 1, tile: tile_j, parallel: true}
    k: {extent: m, tile: tile_k}
  references: c[i*n+j] += a[i*m+k] * a[j*m+k]
