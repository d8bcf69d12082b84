from types import SimpleNamespace

import numpy as np
import pytest
import yaml

from autotune_lib import paths
from autotune_lib.cli.own_kernels import write_starter
from autotune_lib.gpu import compiler
from autotune_lib.programs.problem import Problem
from autotune_lib.specs.array_spec import load_array_spec
from autotune_lib.specs.steps import units_of
from autotune_lib.tuning.journal import read_journal
from tests.emulation.device import GPU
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


class Project:
    """A kernel called k, with the files that a test gives."""

    def __init__(self, folder, autotune):
        self.folder, self.spec, self._autotune = folder, folder / "k.yaml", autotune

    def write(self, source, reference=None, files=(), suffix="cu", **fields):
        named = {f"k.{suffix}": source, **dict(files)} | (
            {"k.py": f"import numpy as np\n{reference}"} if reference else {}
        )
        fields = {
            "version": 1,
            "name": "k",
            "source": f"k.{suffix}",
            **({"reference": "k.py"} if reference else {}),
        } | fields
        for name, text in (named | {"k.yaml": yaml.safe_dump(fields, sort_keys=False)}).items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(text)
        return self

    def tune(self, *options, fails=False):
        return self._autotune("tune", self.spec, *options, fails=fails)

    def trials(self):
        (journal,) = paths.DEFAULT_RESULTS.rglob("trials.jsonl")
        return [line["trial"] for line in read_journal(journal)]

    def compiled_for_hopper(self, **given):
        space = Problem.of_arrays(
            SimpleNamespace(gpu=GPU), spec := load_array_spec(self.spec), "float32", spec.file.sizes
        ).space(spec)
        units = units_of(space, space.default(given))
        return [compiler.compiled(source, name, "sm_90", build=build) for source, name, build in units]


@pytest.fixture
def project(tmp_path, autotune, tuner):
    return Project(tmp_path / "my project", autotune)


@pytest.fixture
def starter(tmp_path):
    return Starter(tmp_path / "my kernels")
