import numpy as np
import pytest

from autotune_lib import paths
from autotune_lib.ops import OPERATIONS
from autotune_lib.specs.spec import catalogue
from autotune_lib.tuning import driver
from autotune_lib.tuning.settings import Settings
from tests.emulation.install import install_tuner
from tests.matrices import with_row_lengths
from tests.tuning.toy import write_toy

MATRIX = with_row_lengths([3, 2, 4] * 30, 50)


@pytest.fixture
def toy(tmp_path, monkeypatch):
    """Writes toy kernels, which take the place of the real ones."""
    monkeypatch.setattr(paths, "SPECS", tmp_path / "specs")

    def write(**fields):
        write_toy(paths.SPECS, **fields)
        catalogue.cache_clear()

    yield write
    catalogue.cache_clear()


@pytest.fixture
def tune(device, tmp_path, monkeypatch):
    if device.xp is np:
        install_tuner(device, monkeypatch.setattr)

    def run(matrix=MATRIX, dtype="float64", journal="trials.jsonl", **settings):
        case, settings = OPERATIONS["spmv"].case(matrix, dtype), Settings(**{"energy": "none"} | settings)
        return driver.tune(device, "example", matrix, case, settings, tmp_path / journal)

    return run
