"""python examples/conjugate_gradients.py [MATRIX]: times our solver beside CuPy's, or with no GPU beside SciPy's."""

import sys
import time
from importlib import import_module

import numpy as np
import scipy.sparse

import autotune_lib as at

try:
    import cupy

    xp = cupy if cupy.is_available() else np
except ImportError:
    xp = np
package = "scipy.sparse" if xp is np else "cupyx.scipy.sparse"

if len(sys.argv) > 1:
    matrix = at.load(sys.argv[1]).to_scipy()  # symmetric and positive definite
else:
    line = scipy.sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(100, 100))
    matrix = scipy.sparse.kronsum(line, line)
A, b = import_module(package).csr_matrix(scipy.sparse.csr_matrix(matrix, dtype="float64")), xp.ones(matrix.shape[0])

for name, cg in {"autotune_lib": at.linalg.cg, package: import_module(f"{package}.linalg").cg}.items():
    cg(A, b, rtol=1e-8)  # the first solve compiles
    started = time.perf_counter()
    x, info = cg(A, b, rtol=1e-8)
    residual = float(xp.linalg.norm(A @ x - b) / xp.linalg.norm(b))  # which also waits for the GPU
    milliseconds = 1e3 * (time.perf_counter() - started)
    print(f"{name} {'gave up' if info else 'converged'} at a residual of {residual:.1e}, in {milliseconds:.1f} ms")
