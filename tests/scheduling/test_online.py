"""The application's own calls as trials."""

import threading

import pytest

import autotune_lib as at
from autotune_lib.runtime import online
from tests.emulation.device import EmulatedStopwatch
from tests.scheduling.conftest import CALLS, stored


@pytest.fixture(autouse=True)
def _online(in_step, monkeypatch):
    monkeypatch.setattr(online, "_US_BETWEEN_TRIALS", 0)
    with at.options(mode="online"):
        yield


def finish(matrix):
    for _ in range(100):
        found = matrix.call(10)
        if [decision.method for decision in stored()] == ["online"]:
            return matrix.call(10)
    raise AssertionError(f"the search does not end: {found}")


@pytest.mark.parametrize("op", CALLS)
def test_every_call_is_right_and_the_end_is_kept(use, op):
    found = finish(use(op))
    assert found.basis == "online" and len(found.timings) > 1
    assert use(op).explain() == found


def test_it_improves_on_the_estimate_and_compiles_elsewhere(emulated, use):
    matrix = use()
    first, compiled = matrix.call(), len(emulated.compiled)
    found = finish(matrix)
    times = {repr(each[:2]): each.time_us for each in found.timings}
    assert found.time_us == min(times.values()) < times[repr((first.kernel, first.parameters))]
    threads = list(emulated.compiled.values())[compiled:]
    assert threads and threading.current_thread() not in threads


def test_a_faster_vendor_wins(emulated, use):
    emulated.vendor_us = 0.5
    assert use().call(40).kernel.startswith("cusparse")


def test_an_unfinished_timing_is_never_waited_for(emulated, use, monkeypatch):
    monkeypatch.setattr(EmulatedStopwatch, "has_stopped", lambda _: False)
    monkeypatch.setattr(EmulatedStopwatch, "elapsed_us", None)
    assert use().call(100).basis == "estimate" and emulated.timed == 4


def test_a_restart_goes_on_where_it_stopped(emulated, use):
    use().call(70)
    (before,) = stored()
    assert before.method == "unfinished" and len(before.timings) > 3
    finish(use())
    timings = stored()[0].timings
    assert timings[: len(before.timings)] == before.timings
    assert len({repr(each.candidate) for each in timings}) == len(timings)


def test_only_a_lasting_slowdown_reopens_the_search(emulated, use):
    matrix = use()
    finish(matrix)
    matrix.call(100)
    before, emulated.slowdown = stored(), 5000
    matrix.call(100)
    emulated.slowdown = 1
    assert not matrix.call(300).kernel.startswith("cusparse") and stored() == before
    emulated.slowdown = 5000
    assert matrix.call(400).kernel.startswith("cusparse")
