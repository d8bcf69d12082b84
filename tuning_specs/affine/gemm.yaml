version: 1
name: gemm
source: affine/gemm.cu
reference: references.py
dtypes: [float32, float64]

sizes: {m: 4096, n: 4096, k: 4096}
operands:
  a: {shape: [m, k]}
  b: {shape: [k, n]}
  c: {shape: [m, n], role: output}
vendor: cublas_gemm
tolerance: 100 + k / 4

terms:
  wide: 16 // value_bytes
  vector: wide if k % wide == 0 and n % wide == 0 else 1
  ragged: m % tile_m + n % tile_n + k % tile_k > 0
  sums: tile_m * tile_n // block_size
  longer: 16 if sums > 64 else 8 if sums > 16 else 4
  thread_m: longer if tall else sums // longer
  thread_n: sums // max(1, thread_m)
  # The blocks that fit a multiprocessor with their sums and 64 more registers a thread.
  resident: max(1, min(8, 65536 // (block_size * (sums + 64) * value_bytes // 4)))
constants: [vector, ragged, thread_m, thread_n, resident]

parameters:
  tile_m: {values: [32, 64, 128, 256], default: 128 if m * n >= 16384 * multiprocessors else 64}
  tile_n: {values: [32, 64, 128, 256], default: tile_m}
  tile_k: {values: [8, 16, 32], default: 8}
  block_size: {values: [32, 64, 128, 256, 512], default: "min(256, tile_m * tile_n * value_bytes / 256)"}
  tall: {kind: nominal, values: [0, 1], default: 0, when: sums == 32 or sums == 128}

restrictions:
  - 16 <= sums <= 512 // value_bytes and sums * block_size * value_bytes <= 131072
  - tile_n >= 4 * thread_n and tile_m // thread_m * min(8, tile_n // thread_n) >= 32

worth_trying:
  - (tile_m + tile_n) * tile_k * value_bytes <= 256 * block_size

launch:
  threads: block_size
  blocks: ceil(m / tile_m) * ceil(n / tile_n)
  shared_bytes: 2 * tile_k * (tile_m + wide + tile_n) * value_bytes

nest:
  loops:
    i: {extent: m, tile: tile_m, parallel: true}
    j: {extent: n, tile: tile_n, parallel: true}
    k: {extent: k, tile: tile_k}
  references: c[i][j] += a[i][k] * b[k][j]
