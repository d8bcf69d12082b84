"""The kernel that sorts entries into CSR gives what NumPy does."""

import numpy as np
import pytest

from autotune_lib.api import conversion
from autotune_lib.matrix import construct
from autotune_lib.programs import coo_to_csr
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
    same(coo_to_csr.transposed(device, found), construct.transposed(expected))
    assert (found.order is None) == (expected.order is None)


@pytest.mark.parametrize(
    ("rows", "cols"),
    [([0, -1], [0, 0]), ([0, 0], [1, 3]), ([2**32, 0], [0, 0]), ([0], [0, 0]), ([], []), ([1] * 6, [0] * 6)],
)
def test_bad_input_and_long_rows_are_left_to_the_general_way(put, monkeypatch, rows, cols):
    monkeypatch.setattr(coo_to_csr, "MOST_STEPS", 35)
    assert conversion._arranged([put(rows, "int64"), put(cols, "int64")], (2, 3)) is None


def copied(device, indptr, indices, values, dtypes=("int32", "float64")):
    arrays = [np.array(indptr, dtypes[0]), np.array(indices, dtypes[0]), np.array(values, dtypes[1])]
    with device.setup():
        found = coo_to_csr.copied(device, *map(device.xp.asarray, arrays), (3, 4))
        return found and found.moved(np)


@pytest.mark.parametrize("dtypes", [("int32", "float64"), ("int64", "float32")])
def test_a_csr_matrix_is_copied_and_keeps_no_values_that_are_all_one(device, dtypes):
    found = copied(device, [0, 2, 2, 3], [3, 0, 1], [1, 1, 2], dtypes)
    assert (found.indptr.tolist(), found.indices.tolist(), found.values.tolist()) == (
        [0, 2, 2, 3],
        [3, 0, 1],
        [1, 1, 2],
    )
    assert (found.indptr.dtype, found.indices.dtype, found.values.dtype) == ("int32", "int32", dtypes[1])
    assert copied(device, [0, 2, 2, 3], [3, 0, 1], [1, 1, 1], dtypes).values is None


@pytest.mark.parametrize(
    ("indptr", "indices"),
    [
        *((indptr, [3, 0, 1]) for indptr in ([1, 2, 2, 3], [0, 2, 1, 3], [0, 2, 2, 2], [0, 2, 3], [0, 2**32, 2, 3])),
        *(([0, 2, 2, 3], [3, 0, column]) for column in (4, -1, 2**32)),
    ],
)
def test_a_wrong_csr_matrix_is_not_copied(device, indptr, indices):
    assert copied(device, indptr, indices, [1, 1, 1], ("int64", "float32")) is None


@pytest.mark.parametrize(("dtype", "column"), [("int32", 1), ("int32", 4), ("int64", 1)])
def test_borrowed_arrays_are_checked_too(device, dtype, column):
    with device.setup():
        arrays = [*(device.xp.array(each, dtype) for each in ([0, 2, 2, 3], [3, 0, column])), device.xp.arange(3.0)]
        found = coo_to_csr.copied(device, *arrays, (3, 4), may_borrow=True)
    assert (found is None) == (column == 4)
    assert not found or (found.indices is arrays[1]) == (found.values is arrays[2]) == (dtype == "int32")
