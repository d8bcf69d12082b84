"""python examples/pagerank.py [GRAPH]: PageRank by power iteration, on the GPU if there is one."""

import sys

import numpy as np

import autotune_lib as at

try:
    import cupy

    xp = cupy if cupy.is_available() else np
except ImportError:
    xp = np

DAMPING, NODES = 0.85, 10_000

if len(sys.argv) > 1:
    links = at.load(sys.argv[1])  # entry (i, j) is a link from i to j
else:
    sources, targets = (NODES * np.random.default_rng(0).random((2, 8 * NODES)) ** [[1], [3]]).astype(int)
    links = at.SparseMatrix.from_edges(sources, targets, shape=(NODES, NODES))

# Scaling the vector, and not the matrix, leaves an unweighted graph with no values to read.
count = links.shape[0]
degrees = xp.asarray(links @ np.ones(count))
shares = DAMPING / xp.where(degrees > 0, degrees, xp.inf)
ranks = xp.full(count, 1 / count)
follow = at.plan("spmv", links.T, ranks)
for step in range(1, 201):
    passed = follow(ranks * shares)
    previous, ranks = ranks, passed + (1 - passed.sum()) / count
    if step % 10 == 0 and abs(ranks - previous).sum() < 1e-9:  # each test waits for the GPU
        break
print(f"after {step} steps the ranks sum to {float(ranks.sum()):.3f}; the top nodes are", xp.argsort(-ranks)[:5])
