"""The affine kernels' energy at default tiles, at the solver's, at the fastest, and after a search."""

import dataclasses
import math
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from autotune_lib.database import store
from autotune_lib.database.objectives import Objective, ranked
from autotune_lib.gpu.energy import EnergySensor
from autotune_lib.programs.candidate import Candidate
from autotune_lib.programs.problem import Problem
from autotune_lib.search.tile_shortlist import shortlist, tiles_of
from autotune_lib.specs.shapes import shapes_of
from autotune_lib.specs.space import Configuration
from autotune_lib.specs.table import Table, legal, worth_trying
from autotune_lib.tuning import finals
from autotune_lib.tuning.finals import Finalist, records_of
from autotune_lib.tuning.journal import Journals
from autotune_lib.tuning.results import Trial
from autotune_lib.tuning.search import Search
from autotune_lib.tuning.settings import Settings
from benchmarks.left_out import Line

SEARCHED, DEFAULT_TILE, REPEATS = 100, 32, 5
_FINALISTS = 2  # for each selector


def measured(finalist: Finalist) -> Line:
    assert finalist.reading
    figures = {"time_us": round(finalist.time_us, 3), "energy_uj": round(finalist.reading.energy_uj, 1)}
    conditions = {name: round(v, 3) if isinstance(v, float) else v for name, v in finalist.reading}
    return {"ran": finalist.candidate.kernel, "parameters": finalist.candidate.parameters, **figures, **conditions}


def default_tiled(table: Table) -> list[Configuration]:
    """Every configuration whose tiles are 32, or as near to that as any are."""
    space, configurations = table.space, table.configurations()
    gaps = [sum(abs(math.log2(tile / DEFAULT_TILE)) for tile in tiles_of(space, each)) for each in configurations]
    least = min(gaps)
    return [each for each, gap in zip(configurations, gaps, strict=True) if gap == least]


class KernelStudy:
    """Use it inside `device.setup`. Trials are kept in `folder`, so a second run repeats only the finals."""

    def __init__(self, problem: Problem, folder: Path) -> None:
        self._problem, self._folder, self._sample = problem, folder, problem.sample()
        self._space, self._sensor = problem.space(problem.specs[0]), EnergySensor(problem.device.gpu.uuid)
        self._sizes = problem.fingerprint
        named = {"gpu": problem.device.gpu.model, "kernel": problem.case.op, "dtype": problem.case.dtype}
        self._line = named | {"sizes": self._sizes, "origin": "measured"}
        self.table = worth_trying(self._space)

    def trials(self, configurations: Sequence[Configuration], settings: Settings) -> list[Trial]:
        problem = self._problem
        journal = Journals(self._folder / f"{problem.case.op}.jsonl", self._sizes, settings).of(problem.case)
        table = Table.of(self._space, configurations).collapsed()
        return Search(problem, lambda _: self._sample, settings, journal, self._sensor).run([table])

    def _finals(self, candidates: Sequence[Candidate]) -> list[Finalist]:
        distinct = list({repr(each): each for each in candidates}.values())
        entered = finals.enter(self._problem, self._sample, distinct, [])
        if len(entered) < len(distinct) or not all(each.is_right for each in entered):
            raise ValueError(f"a finalist of {self._problem.case.op} is wrong or cannot run")
        raced = finals.race(self._problem, entered)
        finals.add_energy(self._problem, raced, self._sensor)
        return raced

    def _best(self, trials: Sequence[Trial], objective: Objective, count: int = _FINALISTS) -> list[Candidate]:
        return [Candidate(each.kernel, each.parameters) for each in ranked(trials, objective)[:count]]

    def selectors(self, database: Path) -> Iterator[Line]:
        """Each selector's pick is measured once more, since the least of several readings is biased low."""
        problem, limits, started = self._problem, self._problem.device.limits(), time.perf_counter()
        picks = shortlist(self.table, limits)
        solve_s, defaults = time.perf_counter() - started, default_tiled(legal(self._space))
        timed = self.trials(self.table.configurations(), Settings(energy="none"))
        fastest = [each.parameters for each in self._best(timed, "time", SEARCHED)]
        trials = self.trials([*fastest, *picks, *defaults], Settings(energy="all"))
        pools = {
            "default": self._best([each for each in trials if each.parameters in defaults], "energy", 1),
            "eatss": self._best([each for each in trials if each.parameters in picks], "energy"),
            "fastest": self._best(trials, "time"),
            "untuned": [Candidate(problem.case.op, self._space.default())],
            **{name: [Candidate(name)] for name in problem.vendor_kernels},
        }
        pools["search"] = [*self._best(trials, "energy"), *pools["eatss"], *pools["fastest"], *pools["default"]]
        first = self._finals([each for pool in pools.values() for each in pool])
        if problem.specs[0].is_shipped:
            store.merge_into(database, records_of(problem, self._sizes, first, timed, "cupy"))
        chosen = {
            name: ranked((f for f in first if f.candidate in pool), "time" if name == "fastest" else "energy")[0]
            for name, pool in pools.items()
        }
        again = {repr(each.candidate): each for each in self._finals([each.candidate for each in chosen.values()])}
        shapes = shapes_of(
            problem.specs[0].file, {name: int(size) for name, size in problem.features.items()}, {}
        ).values()
        extras: dict[str, Line] = {
            "eatss": {"shortlist": picks, "solve_s": round(solve_s, 2), "limits": dataclasses.asdict(limits)},
            "search": {"searched": len(trials)},
            "fastest": {
                "operand_bytes": sum(map(math.prod, shapes)) * problem.variables["value_bytes"],
                "all_times_us": [[*t.parameters.values(), t.time_us and round(t.time_us, 1)] for t in timed],
            },
        }
        for name, finalist in chosen.items():
            earlier = {"earlier_uj": round(finalist.energy_uj or 0, 1)}
            yield (
                self._line
                | {"selector": name}
                | measured(again[repr(finalist.candidate)])
                | earlier
                | extras.get(name, {})
            )
        (checked,) = self.trials([chosen["fastest"].candidate.parameters], Settings(cross_check=True))
        yield self._line | {
            "selector": "cross_check",
            **checked.model_dump(exclude={"reading", "failure"}),
            **dict(checked.reading or {}),
        }

    def repeats(self) -> Iterator[Line]:
        for _ in range(REPEATS):
            (finalist,) = self._finals([Candidate(self._problem.case.op, self._space.default())])
            yield self._line | {"selector": "repeat"} | measured(finalist)
