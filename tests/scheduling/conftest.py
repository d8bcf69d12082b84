import numpy as np
import pytest

import autotune_lib as at
from autotune_lib.api.sparse_matrix import wrap
from autotune_lib.database import decisions
from tests.matrices import signed, with_row_lengths

CALLS = ("spmv", "spmm", "sddmm", "softmax", "attention")
MATRIX = with_row_lengths([3, 0, 9, 5] * 20, 70, distinct=True)


class Use:
    """A new matrix object, as a new process would have, with operands. Each call's result is checked."""

    def __init__(self, put, op="spmv", matrix=MATRIX, width=4):
        self.A, self.op = wrap(matrix), op
        rows, cols = matrix.shape
        shapes = {
            "spmv": [(cols,)],
            "spmm": [(cols, width)],
            "sddmm": [(rows, width), (cols, width)],
            "softmax": [(matrix.nnz,)],
            "attention": [(rows, width), (cols, width), (cols, width)],
        }[op]
        host = [signed(np.prod(shape), seed).reshape(shape) for seed, shape in enumerate(shapes)]
        self.expected, self.operands = getattr(at, op)(self.A, *host), list(map(put, host))

    def run(self, times=1):
        for _ in range(times):
            result = getattr(at, self.op)(self.A, *self.operands).get()
            assert np.abs(result - self.expected).max() < 1e-11
        return self.A

    def call(self, times=1):
        self.run(times)
        return self.explain()

    def explain(self):
        return at.explain(self.op, self.A, *self.operands)


@pytest.fixture
def use(put):
    return lambda *arguments, **fields: Use(put, *arguments, **fields)


def stored():
    return [decisions.read(path) for path in sorted(decisions.folder().glob("*.json"))]
