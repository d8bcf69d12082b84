"""python examples/conjugate_gradients.py [MATRIX]: solves A x = b on the GPU, or with no GPU on the host."""

import sys

import numpy as np
import scipy.sparse

import autotune_lib as at

try:
    import cupy

    xp = cupy if cupy.is_available() else np
except ImportError:
    xp = np

if len(sys.argv) > 1:
    A = at.load(sys.argv[1])  # symmetric and positive definite
else:
    line = scipy.sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(100, 100))
    A = at.SparseMatrix(scipy.sparse.kronsum(line, line))

b = xp.ones(A.shape[0])
x, status = at.linalg.cg(A, b, M="jacobi")
print(
    "gave up" if status else "converged", f"at a relative residual of {xp.linalg.norm(A @ x - b) / len(b) ** 0.5:.1e}"
)
print(at.explain("spmv", A, x))
