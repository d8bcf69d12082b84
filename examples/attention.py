"""python examples/attention.py: multi-head attention over a graph's edges, fused and step by step."""

import numpy as np

import autotune_lib as at

try:
    import cupy

    xp = cupy if cupy.is_available() else np
except ImportError:
    xp = np

nodes, edges, heads, width = 2000, 30_000, 4, 16
random = np.random.default_rng(0)
targets, sources = random.integers(nodes, size=(2, edges))
A = at.SparseMatrix.from_edges(targets, sources, shape=(nodes, nodes))  # a row gathers from its columns
Q, K, V = xp.asarray(random.normal(size=(3, nodes, heads, width)), "float32")

out = at.attention(A, Q, K, V)
print(at.explain("attention", A, Q, K, V))

weights = at.softmax(A, at.sddmm(A, Q, K) * width**-0.5)  # [edges, heads], in the order of the edge list
print("largest difference:", abs(out - at.spmm(A, V, values=weights)).max())
