"""The kernels that sort entries into CSR give what NumPy does."""

import numpy as np
import pytest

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
@pytest.mark.parametrize("dtype", ["int64", "uint16"])
def test_entries_and_their_transpose(device, shape, count, is_sorted, dtype):
    pairs = np.random.default_rng(0).integers(shape, size=(count, 2))
    pairs = (pairs[np.lexsort(pairs.T[::-1])] if is_sorted else pairs).astype(dtype)
    values = signed(count) if count > 40 else None
    expected = construct.from_entries(*pairs.T, values, shape)
    with device.setup():
        moved = device.xp.asarray(pairs)
        found = arranging.from_entries(
            device, moved[:, 0], moved[:, 1], None if values is None else device.xp.asarray(values), shape
        )
        same(found, expected)
        same(arranging.transposed(device, found), construct.transposed(expected))
    assert (found.order is None) == (expected.order is None)


@pytest.mark.parametrize(
    ("rows", "cols", "message"),
    [
        ([0, -1], [0, 0], "rows holds -1"),
        ([0, 0], [1, 3], "cols holds 3"),
        ([2**32, 0], [0, 0], "rows holds 429"),
    ],
)
def test_an_entry_outside_is_named(device, rows, cols, message):
    with device.setup(), pytest.raises(ValueError, match=message):
        arranging.from_entries(device, device.xp.asarray(rows), device.xp.asarray(cols), None, (2, 3))
