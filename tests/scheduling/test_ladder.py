"""A matrix starts on the arrays as they are, and takes each further step when its own calls have paid for that."""

import gc
import weakref
from functools import partial

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import autotune_lib as at
from autotune_lib.api.sparse_matrix import wrap
from autotune_lib.matrix import features, hashing
from autotune_lib.matrix.construct import from_entries
from autotune_lib.programs import general
from autotune_lib.runtime import chooser, ladder
from autotune_lib.selection.choice import Basis
from tests.emulation.device import DeviceArrays
from tests.matrices import signed, with_row_lengths
from tests.scheduling.conftest import CALLS, stored

pytestmark = pytest.mark.usefixtures("in_step")
PAID = 20


@pytest.fixture(autouse=True)
def _cheap_choice(monkeypatch):
    monkeypatch.setattr(ladder, "_CHOOSING_US", PAID * ladder.LEAST_CALL_US)
    monkeypatch.setattr(ladder, "_CHOOSING_US_EACH_ENTRY", 0)


def batch(number, weighted=True):
    """The lengths lie around where a row gets a team."""
    return with_row_lengths([0, 64, 65, 1 + number % 7, 300 + number % 50, 2] * 3, 70 + number % 50, weighted)


def shuffled(matrix):
    order = np.random.default_rng(0).permutation(matrix.nnz)
    return from_entries(matrix.entry_rows()[order], matrix.indices[order], matrix.values[order], matrix.shape)


def serving(A):
    (each,) = A._state.ladders.values()
    return each.serving[0]


def is_at_the_bottom(A):
    return "as they are" in serving(A).why


@pytest.mark.parametrize("op", CALLS)
def test_a_first_call_needs_no_features_and_is_right(use, op, monkeypatch):
    monkeypatch.setattr(chooser, "find_features", None)
    for matrix in (batch(3), shuffled(batch(4)), batch(5, weighted=False)):
        assert is_at_the_bottom(use(op, matrix, 6).run(3))


def test_values_that_a_half_type_cannot_hold_are_right_at_the_bottom(put):
    A = at.SparseMatrix.from_edges([0, 0], [0, 1], [1e6, 2e6])
    assert (A @ put([[2**-10] * 2, [2**-12] * 2], "float16")).get().tolist() == [[1465, 1465]] and is_at_the_bottom(A)


@pytest.mark.parametrize("op", ["spmv", "spmm"])
def test_use_pays_for_a_choice_whatever_other_matrices_did(use, op):
    def history():
        each = use(op, batch(3))
        return [serving(each.run()) for _ in range(PAID + 1)]

    first = history()
    assert ["as they are" in choice.why for choice in first] == [True] * (PAID - 1) + [False] * 2
    for number in range(4, 10):
        use(op, batch(number)).run(1 if number % 3 else 2 * PAID)
        assert history() == first


def test_a_costly_call_pays_sooner(use, monkeypatch):
    monkeypatch.setattr(ladder, "unformatted_us", lambda *_: 2 * ladder.LEAST_CALL_US)
    each = use("spmm", batch(3))
    assert is_at_the_bottom(each.run(PAID // 2 - 1)) and not is_at_the_bottom(each.run())


def test_the_calls_of_a_series_of_values_add_up(put):
    A, x, found = wrap(matrix := batch(3)), signed(matrix.shape[1]), []
    for seed in range(PAID + 1):
        A = A.with_values(signed(A.nnz, seed))
        np.testing.assert_allclose((A @ put(x)).get(), A.to_scipy() @ x, atol=1e-12)
        found.append(is_at_the_bottom(A))
    assert found == [True] * (PAID - 1) + [False] * 2


@pytest.mark.parametrize("ask", [at.explain, lambda *arguments: at.plan(*arguments).explanation])
def test_a_plan_or_an_explanation_does_not_wait(use, ask):
    each = use("spmm", batch(3))
    assert is_at_the_bottom(each.run())
    found = ask("spmm", each.A, *each.operands)
    assert (found.basis, found.parameters) == ("estimate", serving(each.run()).candidate.parameters)


def test_a_graph_does_not_capture_the_first_rung(emulated, use, monkeypatch):
    monkeypatch.setattr(DeviceArrays, "stream", lambda *_: emulated.stream)
    each = use("spmm", batch(3))
    assert is_at_the_bottom(each.run(2))
    emulated.capturing = True
    assert serving(each.run()).basis is Basis.ESTIMATE


def test_without_memory_for_a_choice_the_calls_go_on(use, monkeypatch):
    def full(*_):
        raise MemoryError("the GPU is full")

    monkeypatch.setattr(chooser, "choose", full)
    with pytest.warns(UserWarning, match="present one stays: the GPU is full"):
        assert is_at_the_bottom(use("spmm", batch(3)).run(3 * PAID))


def test_a_large_matrix_starts_at_the_bottom_too(use, monkeypatch):
    monkeypatch.setattr(general, "_LARGE", 100)
    for lengths in ([3, 2049, 0, 257], [3] * 200 + [256, 257, 1025]):
        assert is_at_the_bottom(use("spmv", with_row_lengths(lengths, 50)).run(2))


def test_narrow_heads_are_estimated_to_share_their_gathers(put):
    A, x = wrap(with_row_lengths([20] * 3000, 3000)), put(np.ones((3000, 8, 8)), "float32")
    assert at.explain("attention", A, x, x, x).kernel == "attention_heads"


def test_other_modes_start_higher(use):
    for chosen in ({"mode": "estimate"}, {"deterministic": True}):
        with at.options(**chosen):
            assert not is_at_the_bottom(use("spmm", batch(3)).run())


@pytest.mark.parametrize("width", [1, 6, 70])
@pytest.mark.parametrize("op", CALLS)
def test_hub_rows_are_split_at_the_bottom(use, op, width):
    matrix = with_row_lengths([3, 2048, 0, 4097, 65, 2049, 1], 50)
    assert is_at_the_bottom(use(op, shuffled(matrix), width).run(2))


@pytest.mark.parametrize("op", ["spmv", "spmm"])
def test_briefly_used_matrices_leave_nothing_behind(emulated, use, op, monkeypatch):
    def stream(numbers):
        for number in numbers:
            use(op, batch(number, weighted=False)).run(2)
        gc.collect()
        return len(gc.get_objects())

    for module in (features, hashing):
        monkeypatch.setattr(module, "mix", None)  # the host's hash
    objects, compiled = stream(range(70)), len(emulated.compiled)
    assert stream(range(70, 140)) - objects < 60
    assert (len(emulated.compiled), emulated.timed, stored()) == (compiled, 0, [])


@settings(max_examples=30, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    op=st.sampled_from(["spmm", "sddmm", "softmax", "attention"]),
    dtype=st.sampled_from(["float16", "float32", "float64"]),
    widths=st.tuples(*[st.sampled_from([1, 7, 64, 130, 1100])] * 2),
    heads=st.sampled_from([1, 3]),
    reduce=st.sampled_from(["sum", "mean", "max", "min"]),
    has_entries=st.booleans(),
)
def test_any_first_call_agrees_with_the_host(put, op, dtype, widths, heads, reduce, has_entries):
    A = wrap(shuffled(with_row_lengths([0, 64, 65, 3, 130, 2], 40)))
    (rows, cols), entries = A.shape, (A.nnz, heads)
    q, k, v = (rows, heads, widths[0]), (cols, heads, widths[0]), (cols, heads, widths[1])
    shapes = {"spmm": {"X": v}, "sddmm": {"Q": q, "K": k}, "softmax": {"s": entries}}.get(op, {"Q": q, "K": k, "V": v})
    if has_entries and op in ("spmm", "attention"):
        shapes["values" if op == "spmm" else "bias"] = entries
    host = {name: signed(np.prod(each), ord(name[0])).reshape(each).astype(dtype) for name, each in shapes.items()}
    call = partial(getattr(at, op), A, **({"reduce": reduce} if op == "spmm" else {}))
    found, wanted = call(**{name: put(each, dtype) for name, each in host.items()}).get(), call(**host)
    assert abs(found - wanted).max() <= (4 if dtype == "float16" else 200) * np.finfo(dtype).eps * abs(wanted).max()


@pytest.mark.parametrize("calls", [1, 2 * PAID])
def test_a_dropped_matrix_is_freed_without_the_collector(emulated, put, calls):
    A = wrap(batch(0))
    for _ in range(calls):
        A @ put(np.ones(A.shape[1]))
    held = [weakref.ref(each) for each in (A._state, *A._state.ladders.values())]
    gc.disable()
    try:
        del A
        assert [each() for each in held] == [None, None]
    finally:
        gc.enable()
