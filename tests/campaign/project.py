"""A copy of the project with toy kernels, whose commands run in processes of their own."""

import os
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import scipy.io

from autotune_lib import paths
from autotune_lib.api.sparse_matrix import wrap
from tests.matrices import with_row_lengths

PATIENCE_S = 200
# Python runs this at start-up. KILL_AFTER_TRIALS stands for a `kill -9` of the whole campaign.
START_UP = """
import os, signal, sys
from tests.emulation.install import install, install_tuner
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell has its background jobs ignore Ctrl-C
emulated = install()
if os.environ.get("GPU_MODELS"):
    import dataclasses
    from autotune_lib.gpu import device, driver
    models = enumerate(os.environ["GPU_MODELS"].split(","))
    gpus = [dataclasses.replace(emulated.gpu, index=n, model=model, uuid=f"GPU-{n}") for n, model in models]
    driver.visible_gpus = lambda: gpus
    device.open_device = lambda index: vars(emulated).update(gpu=gpus[index]) or emulated
if "tune" in sys.orig_argv:
    install_tuner(emulated)
    from autotune_lib.tuning.journal import Journal
    def add(journal, *arguments, add=Journal.add):
        add(journal, *arguments)
        if str(journal.added) == os.environ.get("KILL_AFTER_TRIALS"):
            os.killpg(0, signal.SIGKILL)
    Journal.add = add
"""


@dataclass
class Project:
    root: Path
    work: Path

    @staticmethod
    def create(folder):
        root, work = folder / "project", folder / "my work"
        for name in ("autotune_lib", "benchmarks", "config", "cuda", "examples", "profiles", "tests"):
            shutil.copytree(paths.ROOT / name, root / name)
        shutil.copy(paths.SNAKEFILE, root)
        (root / "emulated").mkdir()
        (root / "emulated" / "sitecustomize.py").write_text(START_UP)
        (work / "matrices").mkdir(parents=True)
        (work / "campaign.yaml").write_text("matrices: matrices\ndtypes: float64\nenergy: none\n")
        return Project(root, work)

    def add_matrix(self, name, rows):
        path = self.work / "matrices" / name
        with path.open("wb") as file:
            scipy.io.mmwrite(file, wrap(with_row_lengths([2, 3] * rows, 50)).to_scipy())
        return path

    def start(self, *arguments, gpu=True, **environment):
        folders = [self.root / "emulated"] * gpu + [self.root, os.environ.get("PYTHONPATH", "")]
        environment |= {"PYTHONPATH": os.pathsep.join(map(str, folders)), "CUDA_VISIBLE_DEVICES": ""}
        return subprocess.Popen(
            [sys.executable, *map(str, arguments)],
            cwd=self.work,
            env=os.environ | environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )

    def python(self, *arguments, **environment):
        with self.start(*arguments, **environment) as process:
            try:
                output, _ = process.communicate(timeout=PATIENCE_S)
            finally:
                process.kill()
        return subprocess.CompletedProcess(process.args, process.returncode, output)

    def autotune(self, *arguments, status=0, **environment):
        result = self.python("-m", "autotune_lib", *arguments, **environment)
        assert result.returncode == status and "Traceback" not in result.stdout, result.stdout
        return result.stdout


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)
