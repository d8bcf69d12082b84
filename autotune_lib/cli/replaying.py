"""`autotune replay`."""

import json
import math
import statistics
from pathlib import Path

from autotune_lib.search.contenders import contender, evaluations
from autotune_lib.search.recorded import read_cache


def replayed(file: Path, strategy: str, seeds: int, objective: str | None, as_json: bool) -> str:
    recorded = read_cache(file, objective)
    counts = evaluations(recorded, contender(recorded, strategy), seeds)
    median, size = statistics.median(counts), len(recorded.times)
    failed = sum(not math.isfinite(each) for each in recorded.times)
    if not as_json:
        lacking = f", of which {failed} failed or have no score" * bool(failed)
        title = f"{strategy}, replayed with {seeds} seeds on {size} configurations{lacking}"
        return f"{title}\nmedian_evaluations: {median:g}"
    setting = {"strategy": strategy, "seeds": seeds, "configurations": size, "origin": "replayed"}
    found = {"without_score": failed, "median_evaluations": _finite(median), "evaluations": list(map(_finite, counts))}
    return json.dumps(setting | found)


def _finite(count: float) -> float | None:
    return count if math.isfinite(count) else None
