"""Runs one SpMV candidate between guards, with no dispatcher that could hide it."""

import numpy as np

from autotune_lib.matrix.csr import to_host
from autotune_lib.ops.sparse import Request
from tests.kernels.configurations import problem_of
from tests.matrices import signed

GUARD = 33  # odd, so that neither vector is aligned beyond its element


class Runner:
    def __init__(self, device, candidate, matrix, dtype):
        self.device, self.matrix, self.dtype = device, matrix, dtype
        with device.setup():
            self.bound = problem_of(device, matrix, "spmv", Request(dtype)).bind(candidate)

    def __call__(self, x, alpha=1.0, beta=0.0, y=np.nan):
        rows, cols = self.matrix.shape
        source, target = np.full(cols + 2 * GUARD, np.nan, self.dtype), np.full(rows + 2 * GUARD, 77, self.dtype)
        source[GUARD:-GUARD], target[GUARD:-GUARD] = x, y
        with self.device.setup():
            source, target = self.device.xp.asarray(source), self.device.xp.asarray(target)
            addresses = [self.device.address(vector[GUARD:]) for vector in (source, target)]
            self.bound(self.device.stream, *addresses, alpha, beta)
            result = to_host(target)
        assert (result[:GUARD] == 77).all() and (result[-GUARD:] == 77).all(), "wrote outside y"
        return result[GUARD:-GUARD]

    def check(self):
        """Twice, the second time with alpha and beta, on the workspace that the first launch left."""
        matrix, (rows, cols) = self.matrix, self.matrix.shape
        x, y = signed(cols, 3).astype(self.dtype), signed(rows, 4).astype(self.dtype)
        products = matrix.values_as(self.dtype).astype("float64") * x[matrix.indices]
        expected = np.bincount(matrix.entry_rows(), products, rows)
        tolerance = 16 * np.finfo(self.dtype).eps * (1 + np.bincount(matrix.entry_rows(), abs(products), rows))
        for result, wanted in [(self(x), expected), (self(x, -0.5, 2.0, y), 2 * y - 0.5 * expected)]:
            wrong = np.flatnonzero(~(abs(result - wanted) <= tolerance))
            assert not len(wrong), f"rows {wrong[:8]} of {matrix.shape}: {result[wrong[:8]]}, not {wanted[wrong[:8]]}"
