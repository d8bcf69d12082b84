version: 1
name: atax
source: atax.cu
reference: reference.py

sizes: {m: 8192, n: 16384}
operands:
  a: {shape: [m, n]}
  x: {shape: n}
  y: {shape: n, role: output}
workspace: {product: 4 * m}

parameters:
  tile_i: {values: [1, 2, 4, 8, 16, 32, 64], default: 16}
  tile_j: {values: [8, 16, 32, 64, 128, 256], default: 32}
  loop_unroll_factor: {values: [4, 16], default: 16}

restrictions:
  - 32 <= tile_i * tile_j <= 1024

launch:
  - {kernel: times_x, threads: [tile_j, tile_i], blocks: ceil(m / tile_i), arguments: [a, x, product, m, n]}
  - {kernel: transposed_times, threads: [tile_j, tile_i], blocks: ceil(n / tile_j), arguments: [a, product, y, m, n]}

nest:
  loops:
    i: {extent: m, tile: tile_i, parallel: true}
    j: {extent: n, tile: tile_j, parallel: true}
  references:
    - product[i] += a[i*n+j] * x[j]
    - y[j] += a[i*n+j] * product[i]
