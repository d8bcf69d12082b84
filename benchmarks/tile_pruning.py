"""What the tile model's shortlist loses on SpMM's row kernel, on the published recordings. It needs no GPU."""

import statistics

from autotune_lib import paths
from autotune_lib.files import resume_lines
from autotune_lib.gpu.driver import Limits
from autotune_lib.search.tile_shortlist import shortlist
from autotune_lib.specs.registry import catalogue
from autotune_lib.specs.space import Space
from autotune_lib.specs.table import worth_trying
from autotune_lib.tuning.results import CaseResult
from benchmarks.search import small_tier

_CASE, _KERNEL = "spmm float32 width 128", "spmm_rows"


def _figures(result: CaseResult, limits: Limits) -> dict[str, float]:
    record = result.records[0]
    facts = result.case.facts(record.features, record.measured_on)
    table = worth_trying(Space(catalogue()[_KERNEL], record.dtype, facts))
    table = table.where(f"not ({table.space.spec.file.cost.reorders})")
    picks = [table[0], *(each for each in shortlist(table, limits) if each != table[0])]
    timed = [(each.time_us, each.parameters) for each in result.trials if each.kernel == _KERNEL and each.time_us]
    best_us = min(time for time, _ in timed)
    return {
        "configurations worth trying": len(table),
        "tried by eatss": len(picks),
        "its time over the best": min(time for time, each in timed if each in picks) / best_us,
        "the default's time over the best": next(time for time, each in timed if each == table[0]) / best_us,
    }


def summarise() -> str:
    lines = resume_lines(paths.PUBLISHED / "energy.jsonl")
    limits = {line["gpu"]: Limits(**line["limits"]) for line in lines if "limits" in line}
    results = (result for _, results in small_tier([_CASE]) for result in results)
    rows = [_figures(result, limits[result.records[0].gpu]) for result in results]
    columns = {name: [row[name] for row in rows] for name in rows[0]}
    means = (
        f"{name}: {statistics.geometric_mean(each):.2f}, at most {max(each):.2f}" for name, each in columns.items()
    )
    return "\n".join([f"{_KERNEL}, {_CASE}, replayed on {len(rows)} matrices, in geometric mean", *means])
