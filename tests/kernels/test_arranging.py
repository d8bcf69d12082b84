"""The kernel that sorts entries into CSR gives what NumPy does."""

import numpy as np
import pytest

from autotune_lib.api import conversion
from autotune_lib.matrix import construct
from autotune_lib.ops import arranging
from tests.matrices import signed


def same(ours, theirs):
    def parts(matrix):
        order = np.arange(matrix.nnz) if matrix.order is None else matrix.order
        return matrix.shape, matrix.indptr, matrix.indices, matrix.values, order

    np.testing.assert_equal(parts(ours.moved(np)), parts(theirs))


@pytest.mark.parametrize(("shape", "count"), [((1, 1), 1), ((9, 4), 300), ((5000, 70), 40), ((300, 900), 9000)])
@pytest.mark.parametrize("is_sorted", [False, True])
@pytest.mark.parametrize(("ids", "numbers"), [("int64", "float32"), ("int32", "float64"), ("int64", None)])
def test_entries_and_their_transpose(device, put, shape, count, is_sorted, ids, numbers):
    pairs = np.random.default_rng(0).integers(shape, size=(count, 2))
    pairs = pairs[np.lexsort(pairs.T[::-1])] if is_sorted else pairs
    values = numbers and (signed(count) if count > 40 else np.ones(count)).astype(numbers)
    expected, moved = construct.from_entries(*pairs.T, values, shape), put(pairs, ids)
    found = conversion._arranged([moved[:, 0], moved[:, 1], *([put(values, numbers)] if numbers else [])], shape)
    same(found, expected)
    same(arranging.transposed(device, found), construct.transposed(expected))
    assert (found.order is None) == (expected.order is None)


@pytest.mark.parametrize(
    ("rows", "cols"),
    [([0, -1], [0, 0]), ([0, 0], [1, 3]), ([2**32, 0], [0, 0]), ([0], [0, 0]), ([], []), ([1] * 6, [0] * 6)],
)
def test_bad_input_and_long_rows_are_left_to_the_general_way(put, monkeypatch, rows, cols):
    monkeypatch.setattr(arranging, "MOST_STEPS", 35)
    assert conversion._arranged([put(rows, "int64"), put(cols, "int64")], (2, 3)) is None
