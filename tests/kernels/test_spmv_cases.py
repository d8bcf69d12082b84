"""Faults that users of other libraries have met, on every kernel."""

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from autotune_lib.matrix.formats import stored
from autotune_lib.matrix.formats.stored import Unsuitable
from autotune_lib.ops import OPERATIONS
from autotune_lib.programs.candidate import Candidate
from autotune_lib.specs.registry import specs_for
from tests.kernels.configurations import BASIC, space_of
from tests.kernels.spmv_runner import Runner
from tests.matrices import csr, signed, with_diagonals, with_row_lengths

A = csr([0, 2, 2, 4], [0, 2, 1, 2], [1, 2, 3, 4], (3, 3))


@pytest.fixture(
    params=[each for each in specs_for("spmv", "float32") if each.name in BASIC], ids=lambda spec: spec.name
)
def kernel(request, monkeypatch):
    monkeypatch.setattr(stored, "MAX_PADDING", 10**6)  # so that every format takes these tiny matrices
    return Candidate(request.param.name, space_of(request.param, "float64", True).default())


@pytest.fixture
def run(device, kernel):
    return lambda matrix, dtype="float32": Runner(device, kernel, matrix, dtype)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_small_matrix(run, dtype):
    assert run(A, dtype)([1, 2, 3]).tolist() == [7, 0, 18]
    assert run(A, dtype)([1, 2, 3], beta=1.0, y=1).tolist() == [8, 1, 19]


@pytest.mark.parametrize("cols", [3, 0])
def test_no_entries_give_zeros(run, kernel, cols):
    if kernel.kernel == "spmv_communities" and not cols:
        with pytest.raises(Unsuitable, match="no column"):
            run(csr([0, 0], [], None, (1, 0)))
        return
    assert run(csr([0, 0, 0, 0], [], None, (3, cols)))([1, 2, 3][:cols]).tolist() == [0, 0, 0]


@pytest.mark.parametrize(
    ("matrix", "x", "answer"),
    [(csr([0, 3], [2, 0, 2], [1, 2, 3], (1, 3)), [1, 10, 100], 402), (csr([0, 3], [0, 0, 0], None, (1, 1)), [2], 6)],
)
def test_repeated_and_unsorted_columns(run, kernel, matrix, x, answer):
    if kernel.kernel == "spmv_dia":
        with pytest.raises(Unsuitable, match="repeated"):
            run(matrix)
    else:
        assert run(matrix)(x).tolist() == [answer]


@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_poison_in_x_reaches_only_the_rows_that_use_it(run, poison):
    np.testing.assert_array_equal(run(A)([poison, 2, 3]), [poison, 0, 18])
    np.testing.assert_array_equal(run(A)([1, poison, 3]), [7, 0, poison])


@pytest.mark.parametrize("zero", [0.0, -0.0])
def test_a_stored_zero_is_an_entry(run, zero):
    np.testing.assert_array_equal(run(csr([0, 1, 2], [0, 1], [zero, 2], (2, 2)))([np.nan, 1]), [np.nan, 2])


def test_a_long_row_gives_the_same_bits_every_time(run):
    runner, x = run(csr([0, 100_000], range(100_000), signed(100_000), (1, 100_000))), signed(100_000, 5)
    runner.check()
    assert len({runner(x).tobytes() for _ in range(5 if runner.device.xp is np else 50)}) == 1


def test_nan_in_a_split_row_stays_in_that_row(run):
    x = np.ones(5000)
    x[4000] = -np.nan
    runner = run(csr([0, 5000, 5001], [*range(5000), 0], np.full(5001, 2), (2, 5000)))
    np.testing.assert_array_equal(runner(x), [np.nan, 2])
    assert runner(np.ones(5000)).tolist() == [10000, 2]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(lengths=st.lists(st.integers(0, 9) | st.integers(0, 700), min_size=1, max_size=80).filter(any))
def test_any_row_lengths(run, kernel, lengths):
    if kernel.kernel == "spmv_dia":
        run(with_diagonals(len(lengths), 700, [*{max(lengths) - 1, *lengths}, -1])).check()
    else:
        run(with_row_lengths(lengths, 300)).check()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("algorithm", OPERATIONS["spmv"].vendor_kernels)
def test_vendor_algorithms(device, algorithm, dtype):
    Runner(device, Candidate(algorithm), with_diagonals(301, 290, [-7, -1, 0, 2, 50]), dtype).check()
