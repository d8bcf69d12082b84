"""PolyBench's kernels as `at.kernel` runs them, beside PPCG's default CUDA."""

import multiprocessing
import os
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import numpy as np

import autotune_lib as at
from autotune_lib.database import store
from autotune_lib.gpu import device as devices
from autotune_lib.gpu.device import Device
from autotune_lib.programs.candidate import Candidate
from autotune_lib.programs.problem import Problem
from autotune_lib.tuning.cases import tune_arrays
from autotune_lib.tuning.settings import Settings
from autotune_lib.tuning.small_check import SmallCheck
from benchmarks.left_out import Line
from benchmarks.nests import ppcg
from benchmarks.nests.polybench import Case, OnGpu, figures, inputs_of, with_tiles_of_32

_WITHOUT_PEER = ("floyd-warshall", "ludcmp")  # PPCG's take minutes, in millions of launches or in one thread


def peer_of(case: Case, outputs: Path, architecture: str) -> Path | None:
    parameters = list(inputs_of(case.spec()))  # this also finds an `init_array` that is too slow
    options = [*(f"-D{each}" for each in case.defines), *(f"-I{each}" for each in case.includes)]
    return None if case.name in _WITHOUT_PEER else ppcg.built(outputs, case.file, parameters, options, architecture)


def _generating_s(case: Case) -> float:
    with TemporaryDirectory() as empty, mock.patch.dict(os.environ, XDG_CACHE_HOME=empty):
        started = time.perf_counter()
        case.spec()
        return round(time.perf_counter() - started, 2)


def _prepared(index: int, outputs: Path, case: Case) -> tuple[Line, Path | None]:
    """All that may run beside other cases: generating, compiling, and the checks against the original C."""
    line: Line = {"generating_s": _generating_s(case), "checked": {}, "mistakes": []}
    device, spec = devices.open_device(index), case.spec()
    with device.setup():
        for dtype in spec.file.dtypes:
            check = SmallCheck(problem := Problem.of_arrays(device, spec, dtype, spec.file.sizes), spec)
            line["mistakes"] += filter(None, [check.mistake(problem.space(spec).default())])
            line["checked"][dtype] = check.sizes
        problem = Problem.of_arrays(device, spec, "float64", spec.file.sizes)
        problem.bind(Candidate(spec.name, problem.space(spec).default())), problem.bind(with_tiles_of_32(problem))
    return line, peer_of(case, outputs, f"sm_{device.gpu.architecture}0")


def _ours(device: Device, case: Case, held: OnGpu, settings: Settings | None) -> Line:
    """The generated kernel, also where cuBLAS would run in its place. It leaves one call's results in the operands."""
    line: Line = {"tuning_s": None}
    with TemporaryDirectory() as folder:
        database, started = Path(folder, "tuned.sqlite"), time.perf_counter()
        if settings:
            with device.setup():
                records = tune_arrays(held.problem, held.spec, settings, Path(folder, "trials.jsonl")).records
            store.write_all(database, [each for each in records if not each.candidate.is_vendors])
            line["tuning_s"] = round(time.perf_counter() - started, 1)
        with at.options(database=database) if settings else at.options(deterministic=True):
            kernel = at.kernel(case.file, case.defines, case.includes)
            line["time_ms"], line["energy_j"] = figures(run := held.repeating(partial(kernel, **held.operands)), device)
            run(1)
            return line | {"parameters": kernel.explain(**held.operands).parameters}


def _theirs(device: Device, held: OnGpu, library: Path) -> Line:
    """`difference` is the largest between any result and ours, over that result's largest element."""
    peer, written = ppcg.loaded(library, list(held.inputs)), held.spec.file.written

    def fresh() -> dict[str, np.ndarray]:
        return held.inputs | {name: held.inputs[name].copy() for name in written}

    peer(results := fresh(), 1)
    pairs = ((held.operands[each], device.xp.asarray(results[each])) for each in written)
    gaps = [float(abs(ours - theirs).max() / abs(theirs).max()) for ours, theirs in pairs]
    time_ms, energy_j = figures(lambda repeats: peer(fresh(), repeats), device)
    return {"ppcg_ms": time_ms, "ppcg_energy_j": energy_j, "difference": float(f"{np.max(gaps):.1e}")}


def measure(device: Device, chosen: Sequence[Case], outputs: Path, settings: Settings | None) -> Iterator[Line]:
    """`outputs` has what PPCG has written. Without `settings`, the kernels run with their default parameters."""
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        ready = list(pool.map(partial(_prepared, device.gpu.index, outputs), chosen))
    for case, (prepared, library) in zip(chosen, ready, strict=True):
        line = (held := OnGpu(device, case)).line | _ours(device, case, held, settings)
        line |= _theirs(device, held, library) if library else dict.fromkeys(("ppcg_ms", "ppcg_energy_j", "difference"))
        line["default_ms"], line["default_energy_j"] = held.figures_of(with_tiles_of_32(held.problem))
        for name in held.problem.vendor_kernels:
            line["cublas_ms"], line["cublas_energy_j"] = held.figures_of(Candidate(name))
        yield line | prepared | {"origin": "measured"}
