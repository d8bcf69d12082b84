"""What is particular to the kernels that multiply whole strips."""

import dataclasses

import numpy as np
import pytest

from autotune_lib.matrix.formats import strips
from autotune_lib.matrix.formats.stored import Unsuitable
from autotune_lib.ops.sparse import Request
from tests.kernels.dense_runner import Runner, row_by_row
from tests.matrices import csr, signed, with_row_lengths

MATRIX = with_row_lengths([40, 3, 0, 55, 20] * 7, 60, distinct=True)
OPS = pytest.mark.parametrize("op", ["spmm", "sddmm", "attention"])


@OPS
@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("operand", [0, 1, 2])
def test_a_nan_or_infinity_reaches_only_what_depends_on_it(device, op, dtype, operand):
    runner = Runner(device, op, f"{op}_strips", MATRIX, Request(dtype, 8, values=True))
    inputs = runner.random_inputs(0)
    spoilt = inputs[min(operand, len(inputs) - 1)].reshape(-1)
    spoilt[[3, 125, 270]] = np.inf, np.nan, -np.inf
    with np.errstate(invalid="ignore"):
        expected, _ = row_by_row(op, MATRIX, None, "sum", inputs, 8**-0.5)
    assert 0.2 < np.isfinite(expected).mean() < 1
    np.testing.assert_allclose(runner(*inputs), expected, rtol=0.01, atol=0.05)


@pytest.mark.parametrize("op", ["spmm", "sddmm"])
def test_every_bit_of_a_float32_counts_unless_tf32_is_allowed(device, op, no_reuse_needed):
    identity = csr(range(41), range(40), None, (40, 40))
    numbers = (signed(40) * 10.0 ** np.linspace(-44, 38, 40)).astype("float32")
    numbers[-1] = np.finfo("float32").max  # which no bfloat16 holds
    exact, short = (
        Runner(device, op, f"{op}_strips", identity, Request("float32", 1, values=True, allow_tf32=allowed))(numbers, 1)
        for allowed in (False, True)
    )
    np.testing.assert_array_equal(exact.ravel(), numbers)
    assert 0 < abs(short.ravel() / numbers - 1).max() < 2.0**-16


@pytest.mark.parametrize("op", ["spmm", "attention"])
@pytest.mark.parametrize("pieces", [9, 17, 40])
def test_many_blocks_share_the_ending_of_a_panel(device, monkeypatch, op, pieces, no_reuse_needed):
    monkeypatch.setattr(device, "gpu", dataclasses.replace(device.gpu, multiprocessors=pieces))
    matrix = with_row_lengths([32 * pieces, 0, 100], 60, distinct=True)
    configuration = {"block_size": 128, "panel_rows": 32, "slab_features": 32, "resident": 1}
    assert strips.build(matrix, "float32", 32, pieces).sizes["split_tasks"] == pieces
    Runner(device, op, f"{op}_strips", matrix, Request("float32", 8), configuration).check()


def test_a_block_does_not_wait_for_those_that_cannot_start(device, monkeypatch):
    """On a GPU this is far more blocks than fit at once."""
    pieces = 50 if device.xp is np else 5000
    monkeypatch.setattr(device, "gpu", dataclasses.replace(device.gpu, multiprocessors=pieces))
    matrix = with_row_lengths([32 * pieces] * 2, 60, distinct=True)
    Runner(device, "spmm", "spmm_strips", matrix, Request("float32", 8)).check()


def test_a_sparse_matrix_is_refused():
    with pytest.raises(Unsuitable, match="uses a column only"):
        strips.build(csr(range(201), range(200), None, (200, 200)), "float32", 64, 1)
