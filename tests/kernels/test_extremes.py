"""Numbers at the ends of each type's range."""

import dataclasses

import numpy as np
import pytest
import scipy.sparse

import autotune_lib as at
from autotune_lib.api.sparse_matrix import wrap
from autotune_lib.matrix.dtypes import narrowed, widened
from autotune_lib.ops.sparse import Request
from autotune_lib.specs.registry import specs_for
from tests.kernels import spmv_runner
from tests.kernels.configurations import problem_of
from tests.kernels.dense_runner import Runner, default_of, row_by_row, shuffled
from tests.matrices import csr, with_row_lengths

MATRIX = with_row_lengths([40, 3, 0, 55, 20] * 7, 60, distinct=True)
LEAST = 2.0**-149


def names(*ops, dtype="float32"):
    return [spec.name for op in ops for spec in specs_for(op, dtype)]


@pytest.mark.parametrize("stored", ["float32", "float64"])
def test_subnormal_operands_and_values(array, stored):
    A = at.SparseMatrix.from_edges([0, 1, 2], [0, 1, 2], np.array([1e30, 2, 1e-39], stored))
    for dtype in ("float32", "float64"):
        x = np.array([1e-39, 1e-39, 1e30], dtype)
        for y in (A @ array(x, dtype), A @ array(x[:, None], dtype)):
            np.testing.assert_allclose(np.ravel(y if isinstance(y, np.ndarray) else y.get()), [1e-9, 2e-39, 1e-9], 1e-5)


@pytest.mark.parametrize("kernel", names("spmv"))
@pytest.mark.parametrize("stored", ["float32", "float64"])
def test_every_spmv_kernel_and_format_keeps_subnormals(device, kernel, stored):
    nodes = scipy.sparse.diags_array([1, 1, 1], offsets=[-2, 0, 2], shape=(40, 40), dtype=float)
    blocks = scipy.sparse.kron(nodes, np.ones((2, 2)), "csr")  # symmetric, so that every kernel takes it
    values = LEAST * ((blocks.tocoo().row + blocks.indices) % 7)
    matrix = csr(blocks.indptr, blocks.indices, values.astype(stored), blocks.shape)
    with device.setup():
        candidate = default_of(problem_of(device, matrix, "spmv", Request("float32")), kernel)
    wanted = 3 * np.bincount(matrix.entry_rows(), matrix.values)
    np.testing.assert_array_equal(spmv_runner.Runner(device, candidate, matrix, "float32")(3), wanted)


@pytest.mark.usefixtures("no_reuse_needed")
@pytest.mark.parametrize(
    "kernel", [name for name in names("spmm", "sddmm", "attention") if not name.endswith(("tiles", "panels"))]
)
def test_float32_keeps_its_precision_at_any_scale(device, kernel):
    op = kernel.split("_")[0]
    runner = Runner(device, op, kernel, MATRIX, Request("float32", 8, values=True))
    pairs = [(1e-36, 1), (1e-38, 1), (1, 1e-38), (1e-41, 1e30), (1e30, 1e-41), (1e30, 1), (1e18, 1e18)]
    for pair in pairs:
        scales = (1, 1, pair[0]) if op == "attention" else pair
        inputs = runner.random_inputs(0)
        inputs[: len(scales)] = [(x * s).astype("f4").astype("f8") for x, s in zip(inputs, scales, strict=False)]
        wanted, size = row_by_row(op, MATRIX, None, "sum", inputs, 8**-0.5)
        size = size if op == "spmm" else size * np.prod(scales)
        assert (abs(runner(*inputs) - wanted) <= 3e-6 * size + 60 * LEAST).all(), pair


@pytest.mark.usefixtures("no_reuse_needed")
@pytest.mark.parametrize("kernel", names("attention"))
def test_attention_with_extreme_scores(device, kernel):
    runner = Runner(device, "attention", kernel, csr([0, 2], [0, 1], None, (1, 2)), Request("float32", 1))
    assert runner([-1e15], [2e15, 1e15], [3, 5], scale=1).item() == 5
    assert runner([1], [0, -90], [0, 1e30], scale=1).item() == pytest.approx(1e30 * np.exp(-90), rel=1e-4)


def test_a_half_type_rounds_no_value_to_infinity_or_zero(array):
    A = at.SparseMatrix.from_edges([1, 0], [1, 0], [1e-8, 1e5])
    for reduce in ("sum", "mean", "max", "min"):
        y = at.spmm(A, array([[1e-3], [1e4]], "float16"), reduce=reduce)
        assert (y if isinstance(y, np.ndarray) else y.get()).ravel().tolist() == pytest.approx([100, 1e-4], rel=2e-3)


@pytest.mark.parametrize(
    ("values", "dtype", "fits"),
    [
        ([0, 0.1, -65504, np.inf, np.nan], "float16", True),
        ([3 * 2.0**-24], "float16", True),
        ([1e-7], "float16", False),
        ([-65520], "float16", False),
        ([1e5, 1e-8], "bfloat16", True),
        ([1e-39], "bfloat16", False),
        ([3.4e38], "bfloat16", False),
    ],
)
def test_which_values_a_half_type_holds(device, values, dtype, fits):
    with device.setup():
        matrix = csr([0, len(values)], range(len(values)), np.float32(values), (1, len(values))).moved(device.xp)
        assert matrix.fits_values_in(dtype) == fits


@pytest.mark.usefixtures("no_reuse_needed")
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("kernel", ["spmm_rows", "spmm_short", "spmm_bundles"])
def test_wide_values_in_every_kernel_that_takes_them(device, kernel, dtype):
    matrix = shuffled(dataclasses.replace(MATRIX, values=np.random.default_rng(0).uniform(1e5, 2e5, MATRIX.nnz)))
    runner = Runner(device, "spmm", kernel, matrix, Request(dtype, 8, wide_values=True))
    x = widened(narrowed(abs(runner.random_inputs(0)[0]) * 1e-3, dtype))
    np.testing.assert_allclose(runner(x), row_by_row("spmm", matrix, matrix.values, "sum", [x, None], 1)[0], rtol=5e-3)


def test_tensor_cores_take_no_wide_values(device):
    with device.setup():
        problem = problem_of(device, MATRIX, "spmm", Request("float16", 8, wide_values=True))
    assert not any(problem.accepts(default_of(problem, name)) for name in ("spmm_tiles", "spmm_strips"))
    assert not problem.operation.exact_vendors(problem.case)


def test_float32_values_may_be_passed_with_a_half_type(array):
    A = wrap(csr([0, 1, 2], [0, 1], None, (2, 2)))
    y = at.spmm(A, array([[1e-3], [1e4]], "float16"), array([1e5, 1e-8], "float32"))
    assert (y if isinstance(y, np.ndarray) else y.get()).ravel().tolist() == pytest.approx([100, 1e-4], rel=2e-3)


def test_softmax_gives_subnormal_weights(device):
    runner = Runner(device, "softmax", "softmax_rows", csr([0, 2], [0, 1], None, (1, 2)), Request("float32"))
    assert runner([0, -92]).ravel().tolist() == pytest.approx([1, np.exp(-92)], rel=1e-4, abs=0)
