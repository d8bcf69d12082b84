"""The tensor-core kernels' ablation, from a campaign's trials: each path's best, raced side by side."""

import time
from collections.abc import Iterator, Sequence

from autotune_lib.campaign.config import Campaign
from autotune_lib.campaign.inputs import inputs_of
from autotune_lib.campaign.jobs import JobResult
from autotune_lib.campaign.summary import label
from autotune_lib.database.objectives import ranked
from autotune_lib.gpu.device import Device
from autotune_lib.matrix.dtypes import widened
from autotune_lib.matrix.formats.row_order import row_order
from autotune_lib.matrix.tiling import USUAL_DENSITY, dense_share, tile_density, tiling_of
from autotune_lib.programs.candidate import Candidate
from autotune_lib.programs.device_matrix import DeviceMatrix
from autotune_lib.programs.problem import Problem
from autotune_lib.specs.registry import catalogue
from autotune_lib.tuning import finals
from autotune_lib.tuning.results import CaseResult, Trial
from benchmarks.card import upload
from benchmarks.left_out import Line

_PATHS = ("cuda_cores", "tensor_cores", "dual", "dual_unordered", "strips")


def _path(trial: Trial) -> str:
    if trial.kernel.endswith("_strips"):
        return "strips"
    if not trial.kernel.endswith("_tiles") or trial.parameters["density"] > 100:
        return "cuda_cores"
    if not trial.parameters["density"]:
        return "tensor_cores"
    return "dual" if trial.parameters["reorder"] else "dual_unordered"


def _set_up(problem: Problem, candidate: Candidate) -> Line:
    """On a new object for the matrix, so that its rows are clustered again."""
    spec, matrix = catalogue()[candidate.kernel], problem.matrix.mapped(lambda array: array)
    settings, started = problem.space(spec).settings(candidate.parameters), time.perf_counter()
    DeviceMatrix(problem.device, matrix).format(spec.file.format.name, problem.case.dtype, settings)
    problem.device.synchronize()
    line = {"setup_ms": round((time.perf_counter() - started) * 1e3, 2)}
    for when, similarity in (("before", 0), ("after", settings.get("similarity", 0))):
        density = settings["density"] / 100 if "density" in settings else USUAL_DENSITY
        tiling = tiling_of(matrix, row_order(matrix, similarity)[0], density)
        line |= {f"share_{when}": round(dense_share(tiling), 4), f"density_{when}": round(tile_density(tiling), 4)}
    return line


def _case(problem: Problem, result: CaseResult) -> Iterator[Line]:
    best = {
        _path(trial): Candidate(trial.kernel, trial.parameters) for trial in reversed(ranked(result.trials, "time"))
    }
    sample, entered, errors = problem.sample(), {}, {}
    for path in (path for path in _PATHS if path in best):
        entered[path] = finals.entrant(problem, sample, best[path], problem.bind(best[path]))
        out = sample.results["out"]
        errors[path] = float(abs(widened(out.array) - out.expected).max() / abs(out.expected).max())
    finals.race(problem, list(entered.values()))
    case = problem.case
    for path, finalist in entered.items():
        yield {
            **{"op": case.op, "dtype": case.dtype, "width": case.width, "case": label(case), "path": path},
            **{"kernel": best[path].kernel, "parameters": best[path].parameters, "time_us": round(finalist.time_us, 3)},
            **{"error": float(f"{errors[path]:.3g}"), "nnz": problem.matrix.nnz, "origin": "measured"},
            **_set_up(problem, best[path]),
        }


def measure(device: Device, campaign: Campaign, results: Sequence[JobResult]) -> Iterator[Line]:
    """`error` is the largest difference from float64, over the largest result."""
    for source in inputs_of(campaign):
        cases = [case for job in results if job.matrix == source.name for case in job.cases]
        if not cases:
            raise ValueError(f"{source.name} has not been tuned: run `python -m benchmarks tune` first")
        with device.setup():
            device_matrix, found = upload(device, campaign, source)
            wanted = campaign.cases(device_matrix.matrix)
            for result in (each for each in cases if each.case in wanted and each.records[0].gpu == device.gpu.model):
                lines = _case(Problem.of_matrix(device_matrix, found.features, result.case), result)
                about = {"gpu": device.gpu.model, "matrix": source.name, "generated": source.recipe is not None}
                yield from (about | line for line in lines)
