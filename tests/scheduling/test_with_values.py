"""What a matrix hands on to one with other values."""

import dataclasses
import gc

import numpy as np
import pytest

import autotune_lib as at
from autotune_lib.api.sparse_matrix import wrap
from autotune_lib.matrix.formats import FORMATS
from autotune_lib.programs.device_matrix import DeviceMatrix
from autotune_lib.runtime import chooser
from autotune_lib.selection import lookups
from autotune_lib.specs.registry import catalogue
from tests.kernels.configurations import space_of
from tests.matrices import signed, with_diagonals
from tests.scheduling.conftest import MATRIX


@pytest.mark.parametrize("shape", [(70,), (70, 4)], ids=["spmv", "spmm"])
def test_the_choice_and_the_structures_format_are_kept(put, in_step, monkeypatch, shape):
    A, x, op = wrap(MATRIX), signed(np.prod(shape)).reshape(shape), "spmv" if len(shape) == 1 else "spmm"
    first = at.explain(op, A, put(x))
    monkeypatch.setattr(chooser, "find_features", None)
    monkeypatch.setattr(lookups, "neighbours", None)
    if op == "spmm":
        monkeypatch.setattr(DeviceMatrix, "format", None)
    for seed in range(1, 6):
        A = A.with_values(signed(MATRIX.nnz, seed))
        gc.collect()
        np.testing.assert_allclose((A @ put(x)).get(), A.to_scipy() @ x, atol=1e-12)
        assert at.explain(op, A, put(x)) == first


@pytest.mark.parametrize("spec", catalogue().values(), ids=catalogue())
def test_a_format_says_whether_it_holds_values(spec):
    matrix, space = with_diagonals(300, 300, range(-20, 20)), space_of(spec, "float32", True, width=32)
    storage, settings = FORMATS[spec.file.format.name], space.settings(space.default())
    one, other = (
        storage.build(dataclasses.replace(matrix, values=signed(matrix.nnz, seed)), "float32", **settings).arrays
        for seed in (1, 2)
    )
    assert any(not np.array_equal(one[name], other[name]) for name in one) == storage.holds_values
