"""Shared, damaged and unwritable caches, and shared matrices."""

import errno
import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import autotune_lib as at
from autotune_lib import paths
from autotune_lib.database import decisions
from tests.matrices import with_row_lengths
from tests.scheduling.conftest import stored

# Each of 16 children probes a matrix that all share and two of its own. Child 0 dies halfway through its last file.
SIXTEEN = """
import os, pathlib, signal
import numpy as np
import autotune_lib as at
from tests.emulation.install import install
from tests.emulation.device import DeviceArray
from tests.matrices import with_row_lengths
from tests.scheduling.conftest import Use

def dies(path, text):
    path.write_bytes(text.encode()[: len(text) // 2])
    os.kill(os.getpid(), signal.SIGKILL)

def child(number):
    install()
    for cols in (99, 100 + number, 200 + number):
        if cols == 200:
            pathlib.Path.write_text = dies
        assert Use(DeviceArray, matrix=with_row_lengths([2, 5] * 9, cols)).call().basis == "probe"
    os._exit(0)

children = [os.fork() or child(number) for number in range(16)]
print(*(os.waitstatus_to_exitcode(os.waitpid(each, 0)[1]) for each in children))
"""


def test_sixteen_processes_share_a_cache_and_one_is_killed_mid_write(emulated, use):
    folders = os.pathsep.join([str(paths.ROOT), *sys.path])
    environment = os.environ | {"PYTHONPATH": folders, "AUTOTUNE_MODE": "probe", "OPENBLAS_NUM_THREADS": "1"}
    with at.options(mode="probe"):  # compiles for them all
        use(matrix=with_row_lengths([2, 5] * 9, 98)).call()
    statuses = subprocess.check_output([sys.executable, "-c", SIXTEEN], env=environment, timeout=200)
    assert list(map(int, statuses.split())) == [-signal.SIGKILL] + [0] * 15
    assert sorted(decision.shape[1] for decision in stored()) == [*range(98, 116), *range(201, 216)]
    with at.options(mode="replay"):
        bases = [use(matrix=with_row_lengths([2, 5] * 9, cols)).call().basis for cols in (99, 100, 200)]
    assert bases == ["probe", "probe", "vendor"]


@pytest.mark.parametrize("op", ["spmv", "attention"])
@pytest.mark.parametrize("mode", ["auto", "probe", "online"])
def test_threads_share_a_matrix(use, mode, op):
    matrix = use(op)

    def work(_):
        with at.options(mode=mode, probe_ms=0.01):
            for _ in range(10_000):
                if (found := matrix.call(5)).timings:
                    return matrix.call(20).basis
            return found.basis

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(work, range(4))) == {"online" if mode == "online" else "probe"}


@pytest.mark.parametrize("text", ["", '{"version": 1, "met', "[]", '{"version": 1}', "\xff\0"])
def test_a_damaged_decision_warns_and_is_measured_again(use, text):
    with at.options(mode="probe"):
        use().call()
        (path,) = decisions.folder().iterdir()
        path.write_text(text)
        with pytest.warns(UserWarning, match="damaged"):
            assert use().call().basis == "probe"
    assert stored()[0].timings


def test_a_newer_decision_is_left_alone(use):
    with at.options(mode="probe"):
        use().call()
        (path,) = decisions.folder().iterdir()
        path.write_text(newer := json.dumps({"version": decisions.VERSION + 1}))
        with pytest.warns(UserWarning, match="newer release"):
            assert use().call().basis == "probe"
    assert path.read_text() == newer


@pytest.mark.usefixtures("in_step")
@pytest.mark.parametrize("mode", ["probe", "online"])
def test_an_unwritable_cache_warns_once(use, tmp_path, mode):
    (tmp_path / "cache").write_text("a file in place of the folder")
    with at.options(mode=mode), pytest.warns(UserWarning, match="cannot be stored") as caught:
        assert use().call(40).basis == use().call(40).basis == mode
    assert len(caught) == 1


@pytest.mark.usefixtures("in_step")
def test_calls_go_on_when_a_faster_kernel_finds_the_disk_full(emulated, use, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    (matrix := use()).run()
    monkeypatch.setattr(emulated, "compile", refuse)
    with pytest.warns(UserWarning, match="could not be set up yet: No space") as caught:
        matrix.run(600)
    assert len(caught) == 1
