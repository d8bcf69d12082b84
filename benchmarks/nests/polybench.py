"""PolyBench's kernels in float64, and how each is timed."""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from autotune_lib.generators.nests.folders import resolved
from autotune_lib.gpu.device import Device
from autotune_lib.programs.candidate import Candidate
from autotune_lib.programs.problem import Problem
from autotune_lib.specs.array_spec import ArraySpec, load_array_spec
from benchmarks.power import power_log

_LARGE = ("adi", "seidel-2d", "nussinov", "ludcmp", "floyd-warshall")  # the others are EXTRALARGE
_JOULES_S, _TIMED_S, _BATCH_S, _MOST_TIMINGS, _TILE = 0.55, 0.1, 0.003, 9, 32
_CALLS_IN_PLACE = 50  # after more, a kernel's results may overflow
Run = Callable[[int], tuple[float, float]]  # repeats a kernel on fresh inputs, and returns when that began and ended


class Case(NamedTuple):
    file: Path
    defines: dict[str, int]
    includes: list[Path]

    @property
    def name(self) -> str:
        return self.file.stem

    def spec(self) -> ArraySpec:
        return load_array_spec(resolved(self.file, self.defines, self.includes))


def cases(polybench: Path, names: Sequence[str]) -> list[Case]:
    """Those with these names, or else all."""
    files = [(polybench / each).resolve() for each in (polybench / "utilities" / "benchmark_list").read_text().split()]
    if unknown := set(names) - {each.stem for each in files}:
        raise ValueError(f"PolyBench has no kernel {min(unknown)}")

    def defines(name: str) -> dict[str, int]:
        return {"DATA_TYPE_IS_DOUBLE": 1, "LARGE_DATASET" if name in _LARGE else "EXTRALARGE_DATASET": 1}

    chosen = (each for each in files if each.stem in names or not names)
    return [Case(each, defines(each.stem), [polybench.resolve() / "utilities"]) for each in chosen]


def inputs_of(spec: ArraySpec) -> dict[str, np.ndarray]:
    """A value for each of the C function's parameters, in their order."""
    given = spec.file.sizes | spec.make_inputs(**spec.file.sizes, rng=np.random.default_rng(0))  # type: ignore[misc]
    parameters = spec.reference.__self__.parameters  # type: ignore[attr-defined]
    return {name: np.array(given[name], each["dtype"]) for name, each in parameters.items()}


def with_tiles_of_32(problem: Problem) -> Candidate:
    """The default, but for its tiles. A stencil takes as many of its default steps as such a window has room for."""
    space = problem.space(problem.specs[0])
    parameters = space.spec.file.parameters
    found = space.default({name: _TILE for name in parameters if "_tile_" in name})
    for name in (each for each in parameters if each.endswith("_steps")):
        fewer = (each for each in parameters[name].values if each <= found[name])
        found[name] = max(each for each in fewer if space.is_legal(found | {name: each}))
    return Candidate(space.spec.name, found)


def figures(run: Run, device: Device) -> tuple[float, float | None]:
    """Milliseconds and joules for one call. Short calls are timed in batches."""

    def seconds(calls: int) -> float:
        start, end = run(calls)
        return (end - start) / calls

    batch = math.ceil(_BATCH_S / (first_s := seconds(1)))
    times = [seconds(batch) for _ in range(min(_MOST_TIMINGS, math.ceil(_TIMED_S / first_s)))]
    repeats = math.ceil(_JOULES_S / (time_s := statistics.median(times)))
    with power_log(device.gpu.uuid) as watts:
        start, end = run(repeats)
        if (power := watts(start, end)) is None:  # short calls follow each other more quickly than one alone ends
            start, end = run(repeats := math.ceil(repeats * _JOULES_S * 1.3 / (end - start)))
            power = watts(start, end)
    return round(time_s * 1e3, 4), power and round(power * (end - start) / repeats, 5)


class OnGpu:
    """A case's operands on the GPU."""

    def __init__(self, device: Device, case: Case) -> None:
        self.spec, self._device = (spec := case.spec()), device
        self.problem, self.inputs = Problem.of_arrays(device, spec, "float64", spec.file.sizes), inputs_of(spec)
        self.operands = {name: device.xp.asarray(v) if v.ndim else v.item() for name, v in self.inputs.items()}
        self._fresh = {name: self.operands[name].copy() for name in spec.file.written}
        self.line = {"gpu": device.gpu.model, "kernel": case.name, "size": self.problem.fingerprint}

    def repeating(self, call: Callable[[], Any]) -> Run:
        def restore() -> None:
            for name, each in self._fresh.items():
                self.operands[name][...] = each

        def run(repeats: int) -> tuple[float, float]:
            restore()
            self._device.synchronize()
            started = time.perf_counter()
            for done in range(repeats):
                if done and not done % _CALLS_IN_PLACE:
                    restore()
                call()
            self._device.synchronize()
            return started, time.perf_counter()

        run(2)
        return run

    def figures_of(self, candidate: Candidate) -> tuple[float, float | None]:
        with self._device.setup():
            bound = self.problem.bind(candidate)
        given = (self.operands[name] for name in self.problem.operation.slots)
        values = [each if np.isscalar(each) else self._device.address(each) for each in given]
        return figures(self.repeating(lambda: bound(0, *values)), self._device)
