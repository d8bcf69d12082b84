"""The host keeps one batch of steps queued ahead, and whatever that batch uses stays alive."""

import threading
import weakref

import numpy as np
import pytest

import autotune_lib as at
from autotune_lib.programs.loop import Batch, Loop
from autotune_lib.runtime import ladder
from autotune_lib.runtime.chooser import Chooser
from autotune_lib.solvers import served
from autotune_lib.solvers.launches import SolveLaunches
from tests.solvers.systems import METHODS, poisson, residual, right_side, solve, suited


class Memory:
    pass


@pytest.mark.parametrize(("may_lead", "queued_at_readings"), [(True, [2, 3, 4]), (False, [1, 2, 3])])
def test_a_loop_reads_one_batch_behind_and_holds_the_unread(emulated, may_lead, queued_at_readings):
    on_device, state, batches, readings = np.zeros(1), np.zeros(1), [], []

    def body(is_ahead):
        if is_ahead and not may_lead:
            return None
        on_device[0] += 1
        batches.append(weakref.ref(memory := Memory()))
        return Batch(on_device.ctypes.data, memory)

    def goes_on():
        readings.append((state[0], len(batches)))
        assert all(batch() for batch in batches[int(state[0]) :])
        return state[0] < 3

    (loop := Loop(emulated, state)).run(0, body, goes_on)
    assert readings == list(zip([1, 2, 3], queued_at_readings, strict=True))
    loop.read(0, Batch(on_device.ctypes.data, None))
    assert state[0] == len(batches) and not any(batch() for batch in batches)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("large_us", [0, 50], ids=["launches", "graph"])
def test_a_long_solve_seldom_lets_the_queue_run_dry(put, monkeypatch, method, large_us):
    monkeypatch.setattr(served, "_LARGE_US", large_us)
    matrix, b, queued, receive = suited(method, spread=30), right_side(81), [], Loop._receive
    monkeypatch.setattr(Loop, "_receive", lambda loop: queued.append(len(loop._queued)) or receive(loop))
    x, info = solve(method, matrix, put(b), rtol=1e-9)
    assert info == 0 and residual(matrix, x, b) <= 1e-9
    assert queued.count(2) > queued.count(1)


def test_a_replaced_kernel_keeps_its_workspace_until_its_batch_is_read(put, monkeypatch, in_step):
    monkeypatch.setattr(served, "_GAIN", 1e5)
    survived, follow = [], SolveLaunches.follow_the_ladder

    def following(launches, **settings):
        old = launches.loop._queued and weakref.ref(launches._operators[0])
        follow(launches, **settings)
        if old and old() is not launches._operators[0]:
            survived.append(old() is not None)

    monkeypatch.setattr(SolveLaunches, "follow_the_ladder", following)
    assert solve("cg", poisson(12, spread=4), put(right_side(144)), rtol=1e-10)[1] == 0
    assert survived and all(survived)


@pytest.mark.parametrize("is_slow", [False, True])
def test_a_large_solve_waits_for_its_first_choice_unless_that_is_slow(put, monkeypatch, is_slow):
    monkeypatch.setattr(served, "_LARGE_US", 0)
    monkeypatch.setattr(served, "_GAIN", 1e5)
    monkeypatch.setattr(ladder, "_PATIENCE", 1 if is_slow else 1e5)
    monkeypatch.setattr(ladder, "_CALLS_BEFORE_PROBE", np.inf)
    may_choose, choose = threading.Event(), Chooser.untimed_first_choice
    monkeypatch.setattr(Chooser, "untimed_first_choice", lambda own: (is_slow and may_choose.wait(), choose(own))[1])
    A = at.SparseMatrix(poisson(9, spread=4))
    try:
        assert solve("cg", A, put(right_side(81)), rtol=1e-10)[1] == 0
    finally:
        may_choose.set()
    assert (next(iter(A._state.ladders.values())).serving[0].basis.value == "default") == is_slow


@pytest.mark.gpu
def test_solves_of_other_matrices_reuse_one_graph(put, monkeypatch, in_step):
    def check(side, spread):
        matrix, b = poisson(side, spread=spread), right_side(side**2)
        x, info = solve("cg", matrix, put(b), rtol=1e-9)
        assert info == 0 and residual(matrix, x, b) <= 1e-9

    check(50, 2), check(50, 2)
    monkeypatch.setattr("autotune_lib.gpu.chain._Instance", None)
    check(90, 3), check(50, 4), check(70, 2)
