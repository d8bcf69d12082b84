"""Trials to come within 5% of the optimum, for our search and its rivals, on recorded spaces. It needs no GPU."""

import itertools
import math
import statistics
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from autotune_lib import paths
from autotune_lib.campaign.jobs import recordings
from autotune_lib.campaign.summary import label
from autotune_lib.database import store
from autotune_lib.database.nearest import nearest
from autotune_lib.files import append_line, resume_lines
from autotune_lib.search.recorded import Recorded, read_cache
from autotune_lib.search.strategies import Run, evaluations, hierarchical, strategy_named
from autotune_lib.search.tree import model_of, tree_of
from autotune_lib.selection.cost_model import modelled_us
from autotune_lib.selection.lookups import NEIGHBOURS
from autotune_lib.selection.prediction import Predictor
from autotune_lib.specs import table as tables
from autotune_lib.specs.registry import specs_for
from autotune_lib.specs.space import Space
from autotune_lib.tuning.results import CaseResult
from benchmarks.left_out import Line, database_without

SEEDS = 30
CASES = ("spmv float64", "spmm float32 width 128", "sddmm float32 width 128", "attention float32 width 128")
PUBLIC, HELD_OUT = "public", "held out"  # the search was developed with the first, and never saw the second
RIVALS = (
    *("opentuner", "random_sample", "genetic_algorithm", "pso"),
    *("simulated_annealing", "greedy_mls", "hybrid_vndx", "adaptive_tabu_greywolf"),
)
# Kernel Tuner's other strategies for one objective that need no further package. Some fail on our own small spaces.
PUBLIC_RIVALS = (
    *(*RIVALS, "diff_evo", "dual_annealing", "firefly_algorithm", "basinhopping", "minimize"),
    *("mls", "ordered_greedy_mls", "greedy_ils", "bayes_opt"),
)
_RIVALS_OF = {PUBLIC: PUBLIC_RIVALS, HELD_OUT: PUBLIC_RIVALS[1:]}  # OpenTuner would take hours on the second
Entry = tuple[Line, Recorded, dict[str, Callable[[], Run]]]  # a space's description and times, and our variants


def own_space(matrix: str, result: CaseResult, database: Path) -> Entry:
    case, features, gpu = result.case, result.records[0].features, result.records[0].measured_on
    spaces = [Space(spec, case.dtype, case.variables(features, gpu)) for spec in specs_for(case.op, case.dtype)]
    spaces = [space for space in spaces if len(tables.legal(space))]
    trials = [[trial for trial in result.trials if trial.kernel == space.spec.name] for space in spaces]
    tried = [tables.Table.of(space, [t.parameters for t in own]) for space, own in zip(spaces, trials, strict=True)]
    recorded = Recorded(tree_of(tried), [trial.time_us or math.inf for own in trials for trial in own])
    warm = Predictor(gpu, nearest(database, gpu, case, features, NEIGHBOURS))
    models = {"pruning": modelled_us, "cold": Predictor(gpu, []).times_us, "warm": warm.times_us}
    variants = {"flat": partial(hierarchical, recorded.flattened()), "hierarchy": partial(hierarchical, recorded)}
    variants |= {name: partial(hierarchical, recorded, model_of(tried, each)) for name, each in models.items()}
    raw = sum(math.prod(len(each.values) for each in space.spec.file.parameters.values()) for space in spaces)
    sizes = {"raw": raw, "collapsed": sum(len(tables.legal(space).collapsed()) for space in spaces)}
    return {"group": label(case), "space": matrix, **sizes}, recorded, dict(variants)


def _small_tier() -> Iterator[tuple[str, list[CaseResult]]]:
    """Each of its matrices with the recordings of CASES, with values."""
    suite = {line["matrix"] for line in resume_lines(paths.PUBLISHED / "bench.jsonl") if line["tier"] == "small"}
    for job in (job for job in recordings() if job.matrix in suite):
        yield job.matrix, [each for each in job.cases if label(each.case) in CASES and not each.case.has("unweighted")]


def own_spaces() -> Iterator[Entry]:
    published = store.read_all(paths.PUBLISHED / paths.DATABASE_NAME)
    for matrix, results in _small_tier():
        with tempfile.TemporaryDirectory() as folder:
            database = database_without(published, results[0].fingerprint, Path(folder))
            yield from (own_space(matrix, each, database) for each in results)


def public_space(group: str, path: Path) -> Entry:
    recorded = read_cache(path)
    return (
        {"group": group, "space": path.name.partition(".")[0]},
        recorded,
        {"cold": partial(hierarchical, recorded)},
    )


def run_study(caches: Mapping[str, Sequence[Path]], output: Path, only: Sequence[str] = ()) -> list[Line]:
    """Adds the lines that `output` lacks. `caches` has the files of each group."""
    lines = resume_lines(output)
    done = {(line["group"], line["space"], line["strategy"]) for line in lines}
    public = (public_space(group, path) for group, files in caches.items() for path in files)
    for description, recorded, variants in itertools.chain(public, own_spaces()):
        rivals = _RIVALS_OF.get(description["group"], RIVALS)
        for strategy, make in (variants | {name: partial(strategy_named, recorded, name) for name in rivals}).items():
            if (description["group"], description["space"], strategy) not in done and strategy in (only or [strategy]):
                median = statistics.median(evaluations(recorded, make(), SEEDS))
                outcome = {"searched": len(recorded.times), "strategy": strategy, "seeds": SEEDS, "origin": "replayed"}
                lines.append(description | outcome | {"median_evaluations": min(median, len(recorded.times))})
                append_line(output, lines[-1])
    return lines
