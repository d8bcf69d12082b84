"""What `tune_kernel` is told about one kernel."""

import shutil
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any

from autotune_lib.gpu import compiler, device, driver, host
from autotune_lib.gpu.driver import GpuError
from autotune_lib.gpu.energy import EnergySensor
from autotune_lib.specs.space import Configuration, Space
from autotune_lib.tuning.observers import CheckObserver, EnergyObserver, JournalObserver, Rig, TimeObserver
from autotune_lib.tuning.settings import Settings
from autotune_lib.tuning.stock_observer import StockObserver

_NO_PARAMETER = ["-x", "-y", "-z"]  # for a side of the block that has none; Kernel Tuner would guess from names


@cache
def prepare_backend(backend: str) -> None:
    """Fails now for what would otherwise be written down as the failure of every configuration."""
    if backend == "c" and not shutil.which("g++"):
        raise GpuError("a kernel in C needs g++ on the PATH")
    if backend == "pycuda" and not (find_spec("pycuda") and shutil.which("nvcc")):
        raise GpuError("`backend: pycuda` needs nvcc on the PATH and autotune_lib[pycuda]")
    if backend == "cupy":
        from kernel_tuner.backends import cupy

        # Each tune_kernel call asks for this survey of the machine, which takes longer than most searches.
        if hasattr(cupy, "get_runtime_info"):
            cupy.get_runtime_info = cache(cupy.get_runtime_info)
        # CuPy cuts a card's UUID at its first zero byte, and Kernel Tuner then refuses that card.
        cupy.uuid = SimpleNamespace(UUID=lambda bytes: _whole_uuid(cupy.cp.cuda.runtime.getDevice()))
        cupy.cp = _WithOurCompiler(cupy.cp)


class _WithOurCompiler:
    """CuPy as Kernel Tuner sees it. The binary that it times is then the very one that calls run."""

    def __init__(self, cupy: Any) -> None:
        self._cupy = cupy

    def __getattr__(self, name: str) -> Any:
        return getattr(self._cupy, name)

    def RawModule(self, code: str, options: tuple[str, ...], name_expressions: list[str]) -> Any:
        return device.open_device(self._cupy.cuda.runtime.getDevice()).compile(code, *name_expressions).module


def _whole_uuid(index: int) -> str:
    return driver.visible_gpus()[index].uuid.removeprefix("GPU-")


def _observers(rig: Rig, settings: Settings, sensor: EnergySensor | None) -> list[Any]:
    observers = [CheckObserver(rig), TimeObserver(rig)]
    if sensor and settings.energy_scope == "all":
        observers.append(EnergyObserver(rig, sensor))
    return [*observers, StockObserver(rig, sensor.index) if sensor and settings.cross_check else JournalObserver(rig)]


def kernel_arguments(space: Space[Any], rig: Rig, settings: Settings, sensor: EnergySensor | None) -> dict[str, Any]:
    file = space.spec.file

    def ours(function: Callable[[Configuration], Any]) -> Callable[[dict[str, Any]], Any]:
        return lambda params: function({name: int(params[name]) for name in file.parameters})

    def source(configuration: Configuration) -> str:
        rig.begin(configuration)
        return space.source(configuration)

    common = {
        "kernel_name": file.name,
        "kernel_source": ours(source),
        "arguments": rig.arguments,
        "problem_size": ours(lambda configuration: rig.geometry(configuration).grid),
        **{f"grid_div_{side}": [] for side in "xyz"},
        "block_size_names": [*file.launch.block, *_NO_PARAMETER][:3],
        "defines": {},  # the default compiles the grid size in
        "observers": _observers(rig, settings, sensor),
        "objective": "time_us" if settings.trial_objective == "time" else settings.trial_objective,
    }
    if file.is_c:
        return common | {"lang": "C", "compiler_options": list(host.COMPILER_OPTIONS)}
    return common | {
        "smem_args": {"size": ours(lambda configuration: rig.geometry(configuration).shared_bytes)},
        "compiler_options": list(compiler.COMPILER_OPTIONS),
        "lang": settings.backend.upper(),
        "device": rig.device.gpu.index,
    }
