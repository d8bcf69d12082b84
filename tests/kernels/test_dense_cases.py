"""Faults that users of other libraries have met, on every GNN kernel."""

import numpy as np
import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from autotune_lib.matrix.construct import from_entries
from autotune_lib.matrix.dtypes import DTYPES
from autotune_lib.matrix.formats.stored import Unsuitable
from autotune_lib.ops import OPERATIONS
from autotune_lib.ops.sparse import Request
from autotune_lib.specs.registry import specs_for
from tests.kernels.dense_runner import NO_REPEATS, ON_TENSOR_CORES, ONE_TILE, Runner, shuffled
from tests.matrices import csr, signed, with_diagonals, with_row_lengths

A = csr([0, 2, 2, 4], [0, 2, 1, 2], [1, 2, 3, 4], (3, 3))
PATTERN = csr([0, 2, 2, 4], [0, 2, 1, 2], None, (3, 3))
EDGE_LIST = from_entries(np.array([2, 0, 2, 0]), np.array([2, 0, 1, 2]), None, (3, 3))
X = [[1, 2], [3, 4], [5, 6]]
KERNELS = {op: [spec.name for spec in specs_for(op, "float32")] for op in ("spmm", "sddmm", "softmax", "attention")}
KERNELS["spmm"].remove("spmm_panels")  # it takes few of these cases, and has its own in test_communities.py
KERNELS["attention"].append("attention_pipeline")


def kernels(*ops):
    return pytest.mark.parametrize("kernel", [name for op in ops or KERNELS for name in KERNELS[op]])


@pytest.fixture
def run(device, kernel, no_reuse_needed):
    def runner(matrix, width=1, dtype="float32", **request):
        return Runner(device, kernel.split("_")[0], kernel, matrix, Request(dtype, width, **request))

    return runner


def one_row(length, values=None):
    return csr([0, length], range(length), values, (1, length))


def listed(result):
    return result.squeeze(axis=1).tolist()


@kernels("spmm", "attention")
@pytest.mark.parametrize("cols", [3, 0])
def test_no_entries_give_zeros(run, kernel, cols):
    empty = csr([0, 0, 0, 0], [], None, (3, cols))
    if kernel.endswith(("_bundles", "_pipeline", *ON_TENSOR_CORES)):
        with pytest.raises(Unsuitable):
            run(empty, 2)
    else:
        runner = run(empty, 2, reduce="max")
        assert listed(runner(*runner.random_inputs(0))) == [[0, 0]] * 3


@kernels("spmm")
def test_spmm_of_small_matrices(run, kernel):
    assert listed(run(A, 2)(X)) == [[11, 14], [0, 0], [29, 36]]
    assert listed(run(EDGE_LIST, 2, values=True)(X, [4, 1, 3, 2])) == [[11, 14], [0, 0], [29, 36]]
    if not kernel.endswith(ON_TENSOR_CORES):
        assert listed(run(PATTERN, reduce="max")([-1, -2, -3])) == [[-1], [0], [-2]]
        assert listed(run(PATTERN, reduce="min")([3, 2, 1])) == [[1], [0], [1]]
        assert np.isnan(run(PATTERN, reduce="min")([np.nan, 2, 1]).ravel()).tolist() == [True, False, False]
    assert listed(run(PATTERN, reduce="mean")([-1, -2, -3])) == [[-2], [0], [-2.5]]


@kernels("spmm", "sddmm")
def test_repeated_and_unsorted_columns(run, kernel):
    unsorted, crowded = csr([0, 3], [2, 0, 2], [1, 2, 3], (1, 3)), csr([0, 3], [0, 0, 0], None, (1, 1))
    disordered = csr([0, 3, 5], [2, 0, 1, 1, 0], None, (2, 3))
    if kernel.endswith("_strips"):
        with pytest.raises(Unsuitable, match="unsorted"):
            run(disordered)
    else:
        run(disordered).check()
    if kernel.endswith(NO_REPEATS):
        with pytest.raises(Unsuitable, match="repeated"):
            run(crowded)
    elif kernel.startswith("spmm"):
        assert (listed(run(unsorted)([1, 10, 100])), listed(run(crowded)([2]))) == ([[402]], [[6]])
    else:
        assert listed(run(unsorted, 2)([1, 1], X)) == [11, 3, 11]


@pytest.mark.parametrize(
    ("kernel", "reduce"),
    [(name, r) for name in KERNELS["spmm"] for r in ("sum", "max") if r == "sum" or not name.endswith(ON_TENSOR_CORES)],
)
def test_poison_in_x_reaches_only_the_rows_that_use_it(run, reduce):
    for poison in (np.nan, np.inf):
        result = run(A, reduce=reduce)([poison, 2, 3]).ravel()
        np.testing.assert_array_equal(result, [poison, 0, 18 if reduce == "sum" else 12])


@kernels("sddmm")
def test_sddmm_of_small_matrices(run):
    assert listed(run(A, 2)(X, X)) == [5, 17, 39, 61]
    assert listed(run(EDGE_LIST, 2)(X, X)) == [61, 5, 39, 17]


@kernels("spmm", "sddmm", "attention")
@pytest.mark.parametrize("width", [1, 3, 7, 33, 143, 602])
def test_odd_widths(run, kernel, width):
    widest = dict.fromkeys(ONE_TILE, 128) | {"sddmm_strips": 256, "attention_strips": 256, "attention_heads": 512}
    if width > widest.get(kernel, width):
        with pytest.raises(Unsuitable, match="restrictions"):
            run(A, width)
    else:
        run(A, width).check()


@kernels("spmm")
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_halves_are_summed_in_float32(run, kernel, dtype):
    assert listed(run(one_row(5000), 1, dtype)(1)) == [[5000 if dtype == "float16" else 4992]]
    assert listed(run(one_row(70_000), 1, dtype, reduce="mean")(1)) == [[1]]


@kernels("attention")
def test_scores_past_the_range_of_float16(run):
    result = run(PATTERN, 1, "float16")([300] * 3, [300, 301, 299], [1, 2, 3])
    assert listed(result) == [[1], [0], [2]]


@kernels("softmax", "attention")
def test_infinite_and_nan_scores(run, kernel):
    lengths = [4098, 3, 2, 2]
    matrix = csr(np.cumsum([0, *lengths]), [*range(4098), 0, 1, 2, 0, 1, 4096, 4097], None, (4, 4098))
    scores = [*[-np.inf] * 4096, 0, 0, *[-np.inf] * 3, np.nan, 1, 1e30, 1e30]
    if kernel == "softmax_rows":
        expected = [*[0] * 4096, 0.5, 0.5, 0, 0, 0, np.nan, np.nan, 0.5, 0.5]
        np.testing.assert_array_equal(run(matrix)(scores).ravel(), expected)
    else:
        result = run(matrix, bias=True)(0, 0, [*[100] * 4096, 2, 4], scores)
        np.testing.assert_array_equal(result.ravel(), [3, 0, np.nan, 3])


@kernels("attention")
def test_attention_scale_bias_and_empty_rows(run):
    result = run(EDGE_LIST, bias=True)([1, 1, 1], [0, 0, 1], [10, 20, 30], [0, 0, np.log(9), 0], scale=np.log(3))
    np.testing.assert_allclose(result.ravel(), [25, 0, 22.5], rtol=1e-6)


@kernels()
def test_a_long_row_gives_the_same_bits_every_time(run, kernel):
    runner = run(one_row(length := 10_000 if kernel.endswith("_strips") else 100_000, signed(length)), 4)
    inputs = runner.random_inputs(0)
    assert len({runner(*inputs).tobytes() for _ in range(3 if runner.device.xp is np else 50)}) == 1


@kernels()
@settings(max_examples=10, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    lengths=st.lists(st.integers(0, 9) | st.integers(0, 700), min_size=1, max_size=40).filter(any),
    dtype=st.sampled_from(DTYPES),
    width=st.integers(1, 70),
    heads=st.integers(1, 3),
    reduce=st.sampled_from(["sum", "mean", "max", "min"]),
    flags=st.tuples(st.booleans(), st.booleans(), st.booleans()),
)
def test_any_input(run, kernel, lengths, dtype, width, heads, reduce, flags):
    assume(not kernel.endswith(ON_TENSOR_CORES) or (dtype != "float64" and reduce in ("sum", "mean")))
    weighted, per_entry, shuffle = flags
    matrix = with_row_lengths(lengths, 60, weighted, distinct=kernel.endswith(NO_REPEATS))
    request = {"heads": heads, "reduce": reduce, "values": per_entry, "bias": per_entry}
    run(shuffled(matrix) if shuffle else matrix, width, dtype, **request).check()


@pytest.mark.parametrize(
    ("op", "algorithm", "values"),
    [
        *(("spmm", name, values) for name in OPERATIONS["spmm"].vendor_kernels for values in (False, True)),
        ("sddmm", "cusparse_sddmm", False),
        ("attention", "cusparse_pipeline", False),
    ],
)
def test_vendor_algorithms(device, op, algorithm, values):
    matrix = with_diagonals(301, 290, [-7, -1, 0, 2, 50])
    Runner(device, op, algorithm, matrix, Request("float32", 24, values=values, bias=True)).check()


@pytest.mark.parametrize("kernel", ["spmm_tiles", "spmm_strips", "cusparse_csr_alg2"])
@pytest.mark.parametrize("reduce", ["max", "min"])
def test_what_only_sums_refuses_an_extreme(device, no_reuse_needed, kernel, reduce):
    with pytest.raises(Unsuitable):
        Runner(device, "spmm", kernel, PATTERN, Request("float16", 16, reduce=reduce))
