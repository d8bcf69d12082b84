"""The matrices, calls and operands that the torch tests share."""

import numpy as np
import pytest

import autotune_lib as at
from tests.conftest import HAS_GPU

torch = pytest.importorskip("torch")
BACKEND = "inductor" if HAS_GPU else "aot_eager"
HAS_JIT = hasattr(torch.jit, "trace")  # torch 2.16 has none

# Unsorted, with a repeat, an empty row and an unused column.
ROWS, COLUMNS, WEIGHTS = [3, 0, 3, 1, 0, 3, 1], [2, 4, 0, 1, 0, 2, 2], [2.0, -1, 0.5, 3, 1.5, 1, -2]
CALLS = {
    "spmv": (lambda A, x, alpha: at.spmv(A, x, alpha), [(5,), ()]),
    "vector": (lambda A, x: A.T @ x, [(4,)]),
    "spmm": (at.spmm, [(5, 3)]),
    "matmul": (lambda A, x: A @ x, [(5, 3)]),
    "mean": (lambda A, x, w: at.spmm(A, x, w, "mean"), [(5, 2, 3), (7,)]),
    "transposed mean": (lambda A, x: at.spmm(A.T, x, reduce="mean"), [(4, 3)]),
    "heads": (at.spmm, [(5, 2, 3), (7, 2)]),
    "own values": (lambda A, x, w: A.with_values(w).T @ x, [(4, 3), (7,)]),
    "own values and a vector": (lambda A, x, w: A.with_values(w) @ x, [(5,), (7,)]),
    "max": (lambda A, x: at.spmm(A, x, reduce="max"), [(5, 3)]),
    "min": (lambda A, x, w: at.spmm(A, x, w, "min"), [(5, 3), (7,)]),
    "max of heads": (lambda A, x, w: at.spmm(A, x, w, "max"), [(5, 2, 3), (7, 2)]),
    "sddmm": (at.sddmm, [(4, 2, 3), (5, 2, 3)]),
    "softmax": (at.softmax, [(7,)]),
    "attention": (at.attention, [(4, 3), (5, 3), (5, 2)]),
    "biased": (lambda A, q, k, v, b: at.attention(A, q, k, v, 0.7, b), [(4, 2, 3), (5, 2, 3), (5, 2, 1), (7, 2)]),
    "shared bias": (lambda A, q, k, v, b: at.attention(A, q, k, v, None, b), [(4, 2, 3), (5, 2, 3), (5, 2, 1), (7,)]),
    "edges": (lambda A, q, k, v, e: at.attention(A, q, k, v, edges=e), [(4, 2, 3), (5, 2, 3), (5, 2, 3), (7, 2, 3)]),
    "gat": (at.gat, [(4,), (5,), (5, 3)]),
    "gat with a bias": (lambda A, q, k, v, b: at.gat(A, q, k, v, 0.1, b), [(4, 2), (5, 2), (5, 2, 3), (7, 2)]),
    "gatv2": (at.gatv2, [(4, 3), (5, 3), (3,)]),
    "gatv2 with edges": (
        lambda A, q, v, a, b, e: at.gatv2(A, q, v, a, 0.1, b, edges=e),
        [(4, 2, 3), (5, 2, 3), (2, 3), (7,), (7, 2, 3)],
    ),
    "gine": (at.gine, [(5, 3), (7, 3)]),
}

# A = [[1, 0, 2], [0, 0, 0], [0, 3, 4]]
SMALL_EDGES, SMALL_VALUES = [[0, 0, 2, 2], [0, 2, 1, 2]], [1.0, 2, 3, 4]
X, PRODUCT, X_GRADIENT = [[1.0, 2], [3, 4], [5, 6]], [[11, 14], [0, 0], [29, 36]], [[1, 1], [3, 3], [6, 6]]


def matrix():
    return at.SparseMatrix.from_edges(ROWS, COLUMNS, WEIGHTS, (4, 5))


def small():
    return at.SparseMatrix.from_edges(*SMALL_EDGES, SMALL_VALUES)


def tensors(place, shapes, dtype="float64"):
    random = np.random.default_rng(0)
    kind = {"dtype": getattr(torch, dtype), "device": place, "requires_grad": True}
    return [torch.tensor(random.normal(size=shape), **kind) for shape in shapes]


def gradients(result, inputs):
    return torch.autograd.grad(result.float().sin().sum(), inputs)
