"""Searches one kernel's space on one problem, with a `tune_kernel` call for each format setting."""

import math
import os
import shutil
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from importlib.util import find_spec
from typing import Any

from autotune_lib.gpu.device import COMPILER_OPTIONS, CompileError
from autotune_lib.gpu.driver import GpuError
from autotune_lib.gpu.energy import EnergySensor
from autotune_lib.matrix.formats.stored import Stored, Unsuitable
from autotune_lib.ops.binding import Problem, addresses
from autotune_lib.ops.sample import Sample
from autotune_lib.specs.space import Configuration, Space
from autotune_lib.specs.spec import Spec
from autotune_lib.tuning.journal import Journal
from autotune_lib.tuning.kernel_tuner_call import tune_among
from autotune_lib.tuning.observers import CheckObserver, EnergyObserver, JournalObserver, Rig, TimeObserver
from autotune_lib.tuning.results import Trial
from autotune_lib.tuning.settings import Settings


class ContextLost(Exception):
    """A kernel has faulted. The journal says which, and only a new process can go on."""


@cache
def prepare_backend(backend: str) -> None:
    """Fails now for what would otherwise be written down as the failure of every configuration."""
    if backend == "pycuda" and not (find_spec("pycuda") and shutil.which("nvcc")):
        raise GpuError("`backend: pycuda` needs nvcc on the PATH and autotune_lib[pycuda]")
    if backend == "cupy":
        from kernel_tuner.backends import cupy

        # Each tune_kernel call asks for this survey of the machine, which takes longer than most searches.
        if hasattr(cupy, "get_runtime_info"):
            cupy.get_runtime_info = cache(cupy.get_runtime_info)


class Search:
    """The searches of all kernels on one problem. Use it inside `device.setup`."""

    def __init__(
        self, problem: Problem, sample: Sample, settings: Settings, journal: Journal, sensor: EnergySensor | None
    ) -> None:
        self._problem, self._sample, self._settings = problem, sample, settings
        self._journal, self._sensor = journal, sensor
        self.skipped: list[str] = []
        self.compile_s = 0.0
        self._held: list[Any] = []
        prepare_backend(settings.backend)

    def run(self, spec: Spec) -> list[Trial]:
        space = self._problem.space(spec)
        configurations = space.worth_trying()
        if not configurations and not space.serves_untuned():
            return []
        required = [c for c in (space.default(), spec.file.fixed) if c and space.is_legal(c)]
        configurations += [c for i, c in enumerate(required) if c not in configurations + required[:i]]
        by_setting = defaultdict(list)
        for configuration in configurations:
            by_setting[tuple(space.settings(configuration).items())].append(configuration)

        for setting, group in by_setting.items():
            if not self._untried(spec, group):
                continue
            try:
                stored = self._problem.store(spec, dict(setting))
            except Unsuitable as reason:
                self.skipped.append(f"{spec.name}: {reason}")
                continue
            group = [c for c in group if self._problem.fits(space.geometry(c, stored.sizes))]
            budget = len(group)
            if self._settings.strategy != "brute_force":
                budget = math.ceil(self._settings.max_evaluations * len(group) / len(configurations))
            self._compile(space, self._untried(spec, group), budget)
            if budget < len(group):
                self._measure(space, stored, [c for c in required if c in group], len(required))
            self._measure(space, stored, group, budget)
        return [trial for c in configurations if (trial := self._journal.get(spec, c))]

    def _untried(self, spec: Spec, configurations: list[Configuration]) -> list[Configuration]:
        return [c for c in configurations if self._journal.get(spec, c) is None]

    def _compile(self, space: Space, configurations: list[Configuration], budget: int) -> None:
        """Fills CuPy's cache on all cores, unless Kernel Tuner on one core would be done with `budget` sooner."""
        cores = len(os.sched_getaffinity(0))
        if self._settings.backend != "cupy" or len(configurations) > budget * cores:
            return

        def failure(configuration: Configuration) -> str | None:
            try:
                self._problem.device.compile(space.source(configuration), space.spec.name)
            except CompileError as error:
                return _summary(error)
            return None

        started = time.perf_counter()
        with ThreadPoolExecutor(cores) as pool:
            for configuration, reason in zip(configurations, pool.map(failure, configurations), strict=True):
                if reason:
                    self._journal.add_failure(space.spec, configuration, reason)
        self.compile_s += time.perf_counter() - started

    def _measure(self, space: Space, stored: Stored, group: list[Configuration], budget: int) -> None:
        """Runs the strategy until `budget` of the group are in the journal, going on after each failure."""
        spec, journal = space.spec, self._journal
        while (untried := self._untried(spec, group)) and (left := budget - len(group) + len(untried)) > 0:
            rig = self._rig(space, stored, untried)
            try:
                visited = tune_among(untried, self._settings.strategy, left, **self._arguments(space, rig))
            except Exception as error:
                if rig.trial is None or isinstance(error, MemoryError) or rig.trial.time_us is not None:
                    raise
                journal.add_failure(spec, rig.trial.parameters, _summary(error))
                try:
                    self._problem.device.synchronize()
                except GpuError:
                    raise ContextLost(f"{spec.name} faulted with {rig.trial.parameters}") from error
                continue
            for configuration in self._untried(spec, visited):  # Kernel Tuner skipped them without asking observers
                journal.add_failure(spec, configuration, "needs more resources than the GPU has")
            return

    def _rig(self, space: Space, stored: Stored, group: list[Configuration]) -> Rig:
        device, spec = self._problem.device, space.spec
        needs = [stored.workspace_bytes | space.workspace_bytes(c, stored.sizes) for c in group]
        workspaces = {name: device.xp.zeros(max(1, *(need[name] for need in needs)), "uint8") for name in needs[0]}
        named = self._problem.arguments(spec, stored) | workspaces
        self._held = [named[name] for name in spec.file.arguments]  # also keeps shared arrays for the next setting
        return Rig(
            device,
            spec,
            self._journal,
            self._sample,
            list(workspaces.values()),
            # Addresses, as integers, suit both back ends and make Kernel Tuner copy nothing.
            addresses(device, [*self._held, *self._sample.operands]),
            geometry=lambda configuration: space.geometry(configuration, stored.sizes),
        )

    def _arguments(self, space: Space, rig: Rig) -> dict[str, Any]:
        def ours(function: Callable[[Configuration], Any]) -> Callable[[dict[str, Any]], Any]:
            return lambda params: function({name: int(params[name]) for name in space.spec.file.parameters})

        def source(configuration: Configuration) -> str:
            rig.begin(configuration)
            return space.source(configuration)

        energy = [EnergyObserver(rig, self._sensor)] if self._sensor and self._settings.energy == "all" else []
        return {
            "kernel_name": space.spec.name,
            "kernel_source": ours(source),
            "arguments": rig.arguments,
            "problem_size": ours(lambda configuration: (rig.geometry(configuration).blocks,)),
            "grid_div_x": [],
            "block_size_names": [space.spec.file.launch.threads],
            "smem_args": {"size": ours(lambda configuration: rig.geometry(configuration).shared_bytes)},
            "defines": {},  # the default compiles the grid size in
            "compiler_options": list(COMPILER_OPTIONS),
            "lang": self._settings.backend.upper(),
            "device": self._problem.device.gpu.index,
            "observers": [CheckObserver(rig), TimeObserver(rig), *energy, JournalObserver(rig)],
        }


def _summary(error: Exception) -> str:
    return " ".join(str(error).split())[:300]
