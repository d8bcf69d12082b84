"""python examples/spmv.py [MATRIX.mtx]: multiplies on the GPU if there is one, and says which kernel ran."""

import sys

import numpy as np
import scipy.sparse

import autotune_lib as at

if len(sys.argv) > 1:
    A = at.load(sys.argv[1])
else:
    A = at.SparseMatrix(scipy.sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(100_000, 100_000)))

try:
    import cupy

    xp = cupy if cupy.is_available() else np
except ImportError:
    xp = np

x = xp.ones(A.shape[1])
print(at.explain("spmv", A, x))

plan, y = at.plan("spmv", A, x), xp.empty(A.shape[0])
plan(x, out=y)
print("sum of A @ x:", y.sum())
