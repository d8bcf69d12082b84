import numpy as np
import pytest

from autotune_lib.cli.own_kernels import write_starter
from tests.emulation.install import install_tuner


@pytest.fixture
def tuner(device, monkeypatch):
    if device.xp is np:
        install_tuner(device, monkeypatch.setattr)


class Starter:
    """The files of `autotune init`, with small sizes."""

    def __init__(self, folder):
        self.folder, self.cuda, self.c = folder, folder / "smooth.yaml", folder / "transpose.yaml"
        write_starter(folder)
        self.edit("smooth.yaml", "rows: 2048, cols: 2048", "rows: 40, cols: 70")
        self.edit("smooth.yaml", "[4, 8, 32]", "[8, 32]")
        self.edit("smooth.yaml", "[32, 128, 512]", "[32, 128]")
        self.edit("transpose.yaml", "rows: 1024, cols: 1024", "rows: 40, cols: 70")
        self.edit("transpose.yaml", "[8, 32, 256]", "[8, 32]")

    def edit(self, name, old, new):
        text = (self.folder / name).read_text()
        assert old in text
        (self.folder / name).write_text(text.replace(old, new))


@pytest.fixture
def starter(tmp_path):
    return Starter(tmp_path / "my kernels")
