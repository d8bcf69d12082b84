import numpy as np
import pytest

from autotune_lib.campaign.work import Work
from autotune_lib.tuning import cases
from tests.emulation.install import install_tuner
from tests.matrices import with_row_lengths
from tests.tuning.toy import write_toy

MATRIX = with_row_lengths([3, 2, 4] * 30, 50)


@pytest.fixture
def toy(tmp_path, replace_specs):
    """Writes toy kernels, which take the place of the real ones."""

    def write(**fields):
        write_toy(tmp_path / "specs", **fields)
        replace_specs(tmp_path / "specs")

    return write


@pytest.fixture
def tune(device, tmp_path, monkeypatch):
    if device.xp is np:
        install_tuner(device, monkeypatch.setattr)

    def run(matrix=MATRIX, journal="trials.jsonl", **fields):
        """The result of the last case."""
        work = Work(**{"energy": "none", "dtypes": "float64"} | fields)
        with device.setup():
            matrix = work.as_measured(matrix.moved(device.xp))
            return list(cases.tune(device, "example", matrix, work.cases(matrix), work, tmp_path / journal))[-1]

    return run
