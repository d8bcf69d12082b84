"""A stream of matrices that are each used a few times."""

import gc

import numpy as np
import pytest

import autotune_lib as at
from autotune_lib.matrix import features, hashing
from autotune_lib.matrix.construct import from_entries
from autotune_lib.ops import quick
from autotune_lib.runtime import starts
from autotune_lib.runtime.one_offs import REUSED_CALLS
from tests.matrices import with_row_lengths
from tests.scheduling.conftest import stored

pytestmark = pytest.mark.usefixtures("in_step")


def batch(number, weighted=True):
    """All are of one size class. The lengths lie around where a row gets a team."""
    return with_row_lengths([0, 64, 65, 1 + number % 7, 300 + number % 50, 2] * 3, 70 + number % 50, weighted)


def shuffled(matrix):
    order = np.random.default_rng(0).permutation(matrix.nnz)
    return from_entries(matrix.entry_rows()[order], matrix.indices[order], matrix.values[order], matrix.shape)


def is_quick(explanation):
    return explanation.basis == "default" and "least set-up" in explanation.why


def under_way(use, op="spmm", width=4):
    assert not any(is_quick(use(op, batch(number), width).call()) for number in range(3))


@pytest.mark.parametrize("op", quick.QUICK_KERNELS)
def test_the_fourth_needs_no_survey_and_is_right(use, op, monkeypatch):
    under_way(use, op, 6)
    monkeypatch.setattr(starts, "survey", None)
    assert is_quick(use(op, batch(3), 6).call(2)) and is_quick(use(op, shuffled(batch(4)), 6).call(2))


def test_one_that_is_reused_gets_a_proper_choice_and_ends_the_stream(use):
    under_way(use)
    reused = use("spmm", batch(3))
    assert is_quick(reused.call(REUSED_CALLS - 1)) and reused.call().basis == "estimate"
    assert not is_quick(use("spmm", batch(4)).call())


def test_a_plan_gets_a_proper_choice(use):
    under_way(use)
    each = use("spmm", batch(3))
    assert is_quick(each.call()) and at.plan("spmm", each.A, *each.operands).explanation.basis == "estimate"


def test_the_choice_waits_for_the_end_of_a_capture(emulated, use):
    under_way(use)
    each = use("spmm", batch(3))
    each.call()
    emulated.capturing = True
    assert is_quick(each.call(REUSED_CALLS))
    emulated.capturing = False
    assert not is_quick(each.call())


def test_other_sizes_modes_and_very_long_rows_are_not_rushed(use, monkeypatch):
    under_way(use)
    assert not is_quick(use("spmm").call())
    for settings in ({"mode": "estimate"}, {"deterministic": True}):
        with at.options(**settings):
            assert not is_quick(use("spmm", batch(3)).call())
    monkeypatch.setattr(quick, "LONGEST_ROW", 303)
    assert is_quick(use("spmm", batch(3)).call()) and not is_quick(use("spmm", batch(4)).call())


@pytest.mark.parametrize("op", ["spmv", "spmm"])
def test_they_leave_nothing_behind(emulated, use, op, monkeypatch):
    def stream(numbers):
        for number in numbers:
            use(op, batch(number, weighted=False)).call(2)
        gc.collect()
        return len(gc.get_objects())

    for module in (features, hashing):
        monkeypatch.setattr(module, "mix", None)  # the host's hash
    stream(range(4))
    compiled, objects = len(emulated.compiled), stream(range(4, 70))
    assert stream(range(70, 140)) - objects < 60
    assert (len(emulated.compiled), emulated.timed, stored()) == (compiled, 0, [])
