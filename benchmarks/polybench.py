"""PolyBench's 30 kernels in float64, as `at.kernel` runs them once they are tuned, beside PPCG's default CUDA."""

import math
import multiprocessing
import os
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

import autotune_lib as at
from autotune_lib.database import store
from autotune_lib.generators.nests.folders import resolved
from autotune_lib.gpu.device import Device
from autotune_lib.programs.candidate import Candidate
from autotune_lib.programs.problem import Problem
from autotune_lib.specs.array_spec import ArraySpec, load_array_spec
from autotune_lib.specs.space import Configuration, Space
from autotune_lib.tuning.cases import tune_arrays
from autotune_lib.tuning.settings import Settings
from benchmarks import ppcg
from benchmarks.left_out import Line
from benchmarks.power import power_log

_LARGE = ("adi", "seidel-2d", "nussinov", "ludcmp", "floyd-warshall")  # the others are EXTRALARGE
_WITHOUT_PEER = ("floyd-warshall",)  # PPCG's takes millions of launches
_JOULES_S, _TIMED_S, _MOST_TIMINGS, _TILE = 0.55, 0.1, 9, 32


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
    files = [(polybench / each).resolve() for each in (polybench / "utilities" / "benchmark_list").read_text().split()]
    return [
        Case(
            each,
            {"DATA_TYPE_IS_DOUBLE": 1, f"{'EXTRA' * (each.stem not in _LARGE)}LARGE_DATASET": 1},
            [polybench.resolve() / "utilities"],
        )
        for each in files
        if each.stem in names or not names
    ]


def _parameters(spec: ArraySpec) -> dict[str, str]:
    """The dtype of each of the C function's parameters, in their order."""
    return {name: each["dtype"] for name, each in spec.reference.__self__.parameters.items()}  # type: ignore[attr-defined]


def prepared(case: Case, outputs: Path, architecture: str) -> tuple[float, Path | None]:
    """The seconds that generating takes from an empty cache, and PPCG's library. It also finds a slow `init_array`."""
    with TemporaryDirectory() as empty, mock.patch.dict(os.environ, XDG_CACHE_HOME=empty):
        started = time.perf_counter()
        spec, generating_s = case.spec(), time.perf_counter() - started
        parameters = list(_parameters(spec))
    spec = case.spec()
    spec.make_inputs(**spec.file.sizes, rng=np.random.default_rng(0))  # type: ignore[misc]
    options = [*(f"-D{each}" for each in case.defines), *(f"-I{each}" for each in case.includes)]
    return generating_s, None if case.name in _WITHOUT_PEER else ppcg.built(
        outputs, case.file, parameters, options, architecture
    )


def _figures(run: Callable[[int], tuple[float, float]], uuid: str) -> tuple[float, float | None]:
    """Milliseconds and joules. `run` repeats the kernel on fresh inputs, and returns when that began and ended."""

    def seconds() -> float:
        start, end = run(1)
        return end - start

    times = [seconds()]
    times = [seconds() for _ in range(min(_MOST_TIMINGS, math.ceil(_TIMED_S / times[0])))]
    repeats = math.ceil(_JOULES_S / (time_s := statistics.median(times)))
    with power_log(uuid) as watts:
        start, end = run(repeats)
        if (power := watts(start, end)) is None:  # short calls follow each other more quickly than one alone ends
            start, end = run(repeats := math.ceil(repeats * _JOULES_S * 1.3 / (end - start)))
            power = watts(start, end)
    return round(time_s * 1e3, 4), power and round(power * (end - start) / repeats, 5)


def _on_gpu(
    device: Device, operands: dict[str, Any], fresh: dict[str, Any], call: Callable[[], Any]
) -> Callable[[int], tuple[float, float]]:
    def run(repeats: int) -> tuple[float, float]:
        for name, each in fresh.items():
            operands[name][...] = each
        device.synchronize()
        started = time.perf_counter()
        for _ in range(repeats):
            call()
        device.synchronize()
        return started, time.perf_counter()

    call(), call()
    return run


def _with_tiles_of_32(space: Space[Any]) -> Configuration:
    """The default, but for its tiles. A stencil takes as many of its default steps as such a window has room for."""
    parameters = space.spec.file.parameters
    found = space.default({name: _TILE for name in parameters if "_tile_" in name})
    for name in (each for each in parameters if each.endswith("_steps")):
        found[name] = max(
            each for each in parameters[name].values if each <= found[name] and space.is_legal(found | {name: each})
        )
    return found


def _difference(ours: dict[str, Any], theirs: dict[str, np.ndarray]) -> float:
    """The largest difference of any result, over that result's largest element."""
    return max(
        float(np.abs(each.get() - theirs[name]).max() / np.abs(theirs[name]).max()) for name, each in ours.items()
    )


def measured(device: Device, case: Case, library: Path | None, settings: Settings | None, folder: Path) -> Line:
    spec, xp, uuid = case.spec(), device.xp, device.gpu.uuid
    sizes, dtypes, database = spec.file.sizes, _parameters(spec), folder / f"{case.name}.sqlite"
    problem, started = Problem.of_arrays(device, spec, "float64", sizes), time.perf_counter()
    with device.setup():
        records = tune_arrays(problem, spec, settings, folder / f"{case.name}.jsonl").records if settings else []
    store.write_all(database, records)
    line: Line = {
        "gpu": device.gpu.model,
        "kernel": case.name,
        "size": problem.fingerprint,
        "tuning_s": settings and round(time.perf_counter() - started, 1),
    }

    given = sizes | spec.make_inputs(**sizes, rng=np.random.default_rng(0))  # type: ignore[misc]
    inputs = {name: np.array(given[name], dtype) for name, dtype in dtypes.items()}
    operands = {name: xp.asarray(each) if each.ndim else each.item() for name, each in inputs.items()}
    fresh = {name: operands[name].copy() for name in spec.file.written}
    with at.options(database=database):
        kernel = at.kernel(case.file, case.defines, case.includes)
        run = _on_gpu(device, operands, fresh, lambda: kernel(**operands))
        line["time_ms"], line["energy_j"] = _figures(run, uuid)
        line["parameters"] = kernel.explain(**operands).parameters
        run(1)
    ours = {name: operands[name].copy() for name in fresh}

    with device.setup():
        bound = problem.bind(Candidate(spec.name, _with_tiles_of_32(problem.space(spec))))
    values = [
        device.address(operands[name]) if name in spec.file.arrays else operands[name]
        for name in problem.operation.slots
    ]
    line["default_ms"], line["default_energy_j"] = _figures(
        _on_gpu(device, operands, fresh, lambda: bound(0, *values)), uuid
    )

    line |= dict.fromkeys(("ppcg_ms", "ppcg_energy_j", "difference"))
    if library:
        peer, theirs = ppcg.loaded(library, list(dtypes)), {name: each.copy() for name, each in inputs.items()}
        peer(theirs, 1)
        line["difference"] = _difference(ours, theirs)
        line["ppcg_ms"], line["ppcg_energy_j"] = _figures(
            lambda repeats: peer(inputs | {name: inputs[name].copy() for name in fresh}, repeats), uuid
        )
    return line | {"origin": "measured"}


def measure(device: Device, chosen: Sequence[Case], outputs: Path, settings: Settings | None) -> Iterator[Line]:
    """`outputs` has what PPCG has written. Without `settings`, the kernels run with their default parameters."""
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        architecture = f"sm_{device.xp.cuda.Device(device.gpu.index).compute_capability}"
        ready = list(pool.map(prepared, chosen, [outputs] * len(chosen), [architecture] * len(chosen)))
    with TemporaryDirectory() as folder:
        for case, (generating_s, library) in zip(chosen, ready, strict=True):
            yield measured(device, case, library, settings, Path(folder)) | {"generating_s": round(generating_s, 2)}
