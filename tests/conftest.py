import os
import sys
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

from autotune_lib import paths
from autotune_lib.api import kernels
from autotune_lib.cli.main import main
from autotune_lib.gpu import device as devices
from autotune_lib.gpu import energy
from autotune_lib.gpu.driver import visible_gpus
from autotune_lib.programs import verification
from autotune_lib.selection import background, lookups, prediction
from autotune_lib.specs import registry
from tests.emulation import nvml
from tests.emulation.device import DeviceArray
from tests.emulation.install import install

HAS_GPU = bool(visible_gpus())

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not HAS_GPU:
        pytest.skip("needs an NVIDIA GPU")


@pytest.fixture(autouse=True)
def _own_folders(tmp_path, monkeypatch):
    """No test sees the developer's results or locks, or what an earlier test left in the scheduler."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    verification._passed.clear()
    energy._PERIODS.clear()
    kernels._planner.cache_clear()
    monkeypatch.setenv("COMMIT", "tested")  # the studies would ask git
    monkeypatch.delenv("AUTOTUNE_SPECS", raising=False)
    registry._from_environment.cache_clear()
    lookups.warn_once.cache_clear()
    with ThreadPoolExecutor(4) as pool:
        monkeypatch.setattr(background, "_pool", pool)
        yield


class InStep:
    """Background work on another thread that has ended when it is handed over, so that tests count calls exactly."""

    def submit(self, function, *arguments) -> Future:
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(function, *arguments)


@pytest.fixture
def in_step(monkeypatch):
    monkeypatch.setattr(background, "_pool", InStep())


@pytest.fixture
def emulated(monkeypatch):
    return install(monkeypatch.setattr)


@pytest.fixture
def replace_specs(monkeypatch):
    """Makes the sparse kernels in a folder take the place of ours."""

    def forget():
        registry.catalogue.cache_clear()
        prediction._evidence.cache_clear()

    yield lambda folder: (monkeypatch.setattr(paths, "SPECS", folder), forget())
    forget()


@pytest.fixture
def watts(monkeypatch):
    """Puts a mock in NVML's place. Returns the power of each GPU, which a test may change."""
    return nvml.install(monkeypatch.setattr)


@pytest.fixture
def device(request):
    """The GPU if there is one and the test has not asked for the emulation, and else the emulation."""
    is_real = HAS_GPU and "emulated" not in request.fixturenames
    return devices.open_device(0) if is_real else request.getfixturevalue("emulated")


@pytest.fixture
def put(device):
    """Copies values to `device`, as an array that the public calls take."""
    wrap = DeviceArray if device.xp is np else device.xp.asarray
    return lambda values, dtype="float64": wrap(np.array(values, dtype))


@pytest.fixture(params=["host", "device"])
def array(request):
    return request.getfixturevalue("put") if request.param == "device" else lambda v, dtype="f8": np.array(v, dtype)


@pytest.fixture
def public_files():
    """The Matrix Market format's public test files, with SciPy's results in SOURCES.tsv."""
    folder = os.environ.get("MATRIX_MARKET_TEST_FILES")
    if not folder:
        pytest.skip("MATRIX_MARKET_TEST_FILES is not set")
    return Path(folder)


@pytest.fixture
def autotune(monkeypatch, capsys):
    """Runs a command in this process. Returns its output, or with `fails` its message."""

    def run(*arguments, fails=False):
        monkeypatch.setattr(sys, "argv", ["autotune", *map(str, arguments)])
        with pytest.raises(SystemExit) as end:
            main()
        output = capsys.readouterr().out
        assert bool(end.value.code) == fails, (end.value.code, output)
        return end.value.code if fails else output

    return run
