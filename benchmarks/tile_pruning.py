"""What the tile model's shortlist loses on SpMM's row kernel, on the published recordings. It needs no GPU."""

from collections.abc import Iterator

from autotune_lib import paths
from autotune_lib.files import resume_lines
from autotune_lib.gpu.driver import Limits
from autotune_lib.search.tile_shortlist import shortlist
from autotune_lib.specs.registry import catalogue
from autotune_lib.specs.space import Space
from autotune_lib.specs.table import worth_trying
from autotune_lib.tuning.results import CaseResult
from benchmarks.left_out import Line
from benchmarks.search import small_tier

_CASE, _KERNEL = "spmm float32 width 128", "spmm_rows"


def _figures(result: CaseResult, limits: Limits) -> Line:
    record = result.records[0]
    variables = result.case.variables(record.features, record.measured_on)
    table = worth_trying(Space(catalogue()[_KERNEL], record.dtype, variables))
    table = table.where(f"not ({table.space.spec.file.cost.reorders})")
    picks = [table[0], *(each for each in shortlist(table, limits) if each != table[0])]
    timed = [(each.time_us, each.parameters) for each in result.trials if each.kernel == _KERNEL and each.time_us]
    best_us = min(time for time, _ in timed)
    return {
        "worth_trying": len(table),
        "tried": len(picks),
        "slowdown": round(min(time for time, each in timed if each in picks) / best_us, 3),
        "default_slowdown": round(next(time for time, each in timed if each == table[0]) / best_us, 3),
    }


def measure() -> Iterator[Line]:
    lines = resume_lines(paths.PUBLISHED / "energy.jsonl")
    limits = {line["gpu"]: Limits(**line["limits"]) for line in lines if "limits" in line}
    for matrix, results in small_tier([_CASE]):
        for result in results:
            gpu = result.records[0].gpu
            yield {"gpu": gpu, "matrix": matrix, "origin": "replayed"} | _figures(result, limits[gpu])
