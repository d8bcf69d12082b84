"""`autotune doctor`: what works on this machine, and the remedy for what does not."""

from collections.abc import Callable
from importlib.metadata import version
from importlib.util import find_spec

import numpy as np

import autotune_lib as at
from autotune_lib.database import store
from autotune_lib.gpu import cusparse, driver
from autotune_lib.gpu.device import open_device
from autotune_lib.selection.lookups import databases
from autotune_lib.selection.options import current_options
from autotune_lib.selection.staleness import staleness

_GPU_EXTRA = "install autotune_lib[cuda13], or autotune_lib[cuda12] for a CUDA 12 driver"


def _driver() -> str:
    driver.start_driver()
    return f"CUDA {driver.driver_version()}"


def _gpus() -> str:
    gpus = driver.visible_gpus()
    if not gpus:
        raise driver.GpuError("none is visible")
    driver.check_supported(gpus[0])
    return "; ".join(f"{gpu.index}: {gpu.model}" for gpu in gpus)


def _compiler() -> str:
    device = open_device(0)
    matrix = at.SparseMatrix.from_edges([0, 0, 1], [0, 1, 1], [1.0, 2.0, 3.0])
    with device.current(), at.options(deterministic=True):
        if not np.array_equal(at.spmv(matrix, device.xp.asarray([1.0, 10.0])).get(), [21, 30]):
            raise driver.GpuError("a test kernel gave a wrong result")
    return "NVRTC {nvrtc} through CuPy {cupy} built and ran a kernel".format(**device.versions())


def _vendor() -> str:
    cusparse.handle_of(open_device(0))
    return cusparse.version()


def _energy() -> str:
    from autotune_lib.gpu.energy import EnergySensor

    EnergySensor(open_device(0).gpu.uuid)
    return "NVML has an energy counter"


def _tuner() -> str:
    return f"Kernel Tuner {version('kernel_tuner')}, Snakemake {version('snakemake')}"


def _pycuda() -> str:
    if not find_spec("pycuda"):
        raise ImportError("PyCUDA is missing")
    return "PyCUDA is installed"


def _databases() -> str:
    is_stale, lines = staleness(), []
    for path in databases(current_options()):
        records = store.read_all(path)
        stale = sum(map(is_stale, records))
        models = ", ".join(sorted({record.gpu for record in records})) or "no GPU"
        lines.append(f"{path} has {len(records)} records for {models}, {stale} of them for kernels edited since")
    if not lines:
        raise store.DatabaseError("none was found")
    return "; ".join(lines)


# name, check, remedy, whether GPU calls need it
_CHECKS: list[tuple[str, Callable[[], str], str, bool]] = [
    ("driver", _driver, "install NVIDIA's driver; in a container, start it with access to the GPUs", True),
    ("GPU", _gpus, "check nvidia-smi and CUDA_VISIBLE_DEVICES; NumPy calls and replays work without a GPU", True),
    ("compiler", _compiler, _GPU_EXTRA, True),
    ("cuSPARSE", _vendor, _GPU_EXTRA, True),
    ("energy sensor", _energy, "check that nvidia-smi shows the power; choosing for time works without", False),
    ("tuner", _tuner, "install autotune_lib[tune] to run campaigns", False),
    (
        "PyCUDA back end",
        _pycuda,
        "only for `backend: pycuda`: install the CUDA toolkit and autotune_lib[pycuda]",
        False,
    ),
    ("database", _databases, "run `autotune campaign`, or point AUTOTUNE_DATABASE at a tuned.sqlite", False),
]
_NEED_A_GPU = ("compiler", "cuSPARSE", "energy sensor")


def report() -> bool:
    """Prints a line for each check. Returns whether GPU calls work."""
    healthy, has_gpu = True, bool(driver.visible_gpus())
    for name, check, remedy, needed in _CHECKS:
        if name in _NEED_A_GPU and not has_gpu:
            print(f"skipped  {name}: needs a GPU")
            continue
        try:
            print(f"ok       {name}: {check()}")
        except Exception as error:  # whatever a broken installation raises is the diagnosis
            if isinstance(error, driver.UnsupportedGpu):
                has_gpu, remedy = False, "use a newer card; CUDA_VISIBLE_DEVICES chooses among several"
            print(f"{'FAILED ' if needed else 'missing'}  {name}: {' '.join(str(error).split())}")
            print(f"         remedy: {remedy}")
            healthy &= not needed
    return healthy
