"""No call after the first waits for a compiler, and work in the background never makes a program hang."""

import os
import subprocess
import sys
import threading

import numpy as np
import pytest

import autotune_lib as at
from autotune_lib import paths
from autotune_lib.runtime import chooser, ladder
from autotune_lib.selection import background, sources
from autotune_lib.selection.choice import Basis
from tests.scheduling.conftest import CALLS
from tests.scheduling.test_ladder import is_at_the_bottom, serving
from tests.solvers.systems import chain

PAID = 10


@pytest.fixture(autouse=True)
def _cheap_steps(monkeypatch):
    monkeypatch.setattr(ladder.Ladder, "_calls_to_pay", lambda _: PAID)


@pytest.fixture
def compiled_here(device, monkeypatch):
    """The kernels that the main thread has had to compile."""
    names, seen, compile = [], set(), device.compile

    def noting(source, name, *build):
        if source not in seen and threading.current_thread() is threading.main_thread():
            names.append(name)
        seen.add(source)
        return compile(source, name, *build)

    monkeypatch.setattr(device, "compile", noting)
    monkeypatch.setattr(device, "is_loaded", lambda source, _: source in seen)
    monkeypatch.setattr("autotune_lib.selection.probe._loaded", set())
    return names


@pytest.fixture
def held_up(monkeypatch):
    """Until this is set, no other thread ends a choice."""
    release, choose = threading.Event(), chooser.choose

    def slowly(*arguments):
        assert threading.current_thread() is threading.main_thread() or release.wait(60)
        return choose(*arguments)

    monkeypatch.setattr(chooser, "choose", slowly)
    yield release
    release.set()


@pytest.mark.usefixtures("in_step")
@pytest.mark.parametrize("op", CALLS)
def test_the_whole_ladder_is_compiled_beside_the_calls(use, compiled_here, op):
    (each := use(op)).run()
    compiled_here.clear()
    assert serving(each.run(150)).basis is Basis.PROBE and compiled_here == []


@pytest.mark.usefixtures("in_step")
def test_so_is_that_of_a_solve(put, compiled_here):
    A, b = at.SparseMatrix(chain(40)), put(np.ones(40))
    at.linalg.cg(A, b, maxiter=1)
    compiled_here.clear()
    for each in A._state.ladders.values():
        each.count(PAID)
    assert at.linalg.cg(A, b)[1] == 0 and compiled_here == []
    assert all("as they are" not in each.serving[0].why for each in A._state.ladders.values())


@pytest.mark.usefixtures("in_step")
def test_so_is_a_first_choice_that_needs_a_check(use, compiled_here, monkeypatch):
    monkeypatch.setattr(sources, "is_long", lambda _: True)
    monkeypatch.setattr(sources, "_is_unsure", lambda _: True)
    (each := use("spmm")).run()
    compiled_here.clear()
    assert serving(each.run(PAID + 1)).basis is Basis.PROBE and compiled_here == []


def test_calls_go_on_until_the_choice_is_ready(use, held_up):
    each = use("spmm")
    assert is_at_the_bottom(each.run(5 * PAID))
    held_up.set()
    assert each.explain().basis == "estimate" and not is_at_the_bottom(each.run())


def test_a_series_of_values_makes_one_choice(put, held_up):
    A, x = at.SparseMatrix(chain(9)), put(np.ones(9))
    for number in range(5 * PAID):
        A.with_values(np.full(A.nnz, number)) @ x
    assert len(background._unfinished) == 1


PROGRAM = """
import os, threading, time, numpy as np, autotune_lib as at
from autotune_lib.runtime import chooser, ladder
from tests.emulation.device import DeviceArray
from tests.emulation.install import install
from tests.matrices import SMALL
install()
ladder.Ladder._calls_to_pay, choose = lambda _: 10, chooser.choose
chooser.choose = lambda *all: time.sleep(0.3) or choose(*all)
A, x = at.SparseMatrix(SMALL), DeviceArray(np.ones(3))
def calls():
    assert all(np.array_equal((A @ x).get(), SMALL @ np.ones(3)) for _ in range(20))
    return next(iter(A._state.ladders.values())).serving[0].basis.value
"""
ENDINGS = {
    "exit": ("print(calls())", "default"),
    "fork": ("calls()\nos.wait() if os.fork() else print(at.explain('spmv', A, x).basis)", "estimate"),
    "fork past a lock": (
        "from autotune_lib.selection.background import later\n"
        "lock = threading.Lock()\n"
        "later(lambda: (lock.acquire(), time.sleep(0.3), lock.release()))\n"
        "while not lock.locked(): pass\n"
        "os.wait() if os.fork() else print(lock.locked())",
        "False",
    ),
    "outlast": (
        "A @ x\nthreading.Thread(target=lambda: threading.main_thread().join() or print(calls())).start()",
        "probe",
    ),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_program_may_end_or_fork_meanwhile(ending):
    code, printed = ENDINGS[ending]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(paths.ROOT), *sys.path])}
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", PROGRAM + code]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=200)
    assert (done.returncode, done.stderr, done.stdout.strip()) == (0, "", printed)
