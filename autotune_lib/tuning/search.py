"""Searches the kernels' spaces on one problem, with a `tune_kernel` call for each kernel and format setting."""

import math
import os
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from autotune_lib.database.objectives import cost, ranked
from autotune_lib.files import is_disk_full
from autotune_lib.gpu.compiler import CompileError
from autotune_lib.gpu.driver import GpuError
from autotune_lib.gpu.energy import EnergySensor
from autotune_lib.gpu.kernel import MAX_THREADS
from autotune_lib.matrix.formats.stored import Stored, Unsuitable
from autotune_lib.programs.problem import Problem
from autotune_lib.search.hierarchical import HierarchicalSearch
from autotune_lib.search.tree import model_of, tree_of
from autotune_lib.selection import lookups
from autotune_lib.selection.options import current_options
from autotune_lib.selection.prediction import Predictor
from autotune_lib.specs.space import Configuration, Space
from autotune_lib.specs.spec import Spec
from autotune_lib.specs.steps import units_of
from autotune_lib.specs.table import Table, around, starting_point, worth_trying
from autotune_lib.tuning.backends import prepare_backend
from autotune_lib.tuning.journal import Journal, announce
from autotune_lib.tuning.kernel_tuner_call import HierarchicalStrategy, tune_among
from autotune_lib.tuning.observers import kernel_arguments
from autotune_lib.tuning.results import FAULT, TOO_LARGE, Trial, summary_of
from autotune_lib.tuning.rig import Rig
from autotune_lib.tuning.samples import SampleOf
from autotune_lib.tuning.settings import Settings

_MOST_PEERS = 2000  # with more, listing them for Kernel Tuner takes longer than a call of it for each trial


class ContextLost(Exception):
    """A kernel has faulted. The journal says which, and only a new process can go on."""


class Search:
    """The searches of all kernels on one problem. Use it inside `device.setup`."""

    def __init__(
        self, problem: Problem, sample_of: SampleOf, settings: Settings, journal: Journal, sensor: EnergySensor | None
    ) -> None:
        self._problem, self._sample_of, self._settings = problem, sample_of, settings
        self._journal, self._sensor = journal, sensor
        self.skipped: list[str] = []
        self.compile_s = 0.0
        self.backend = "c" if any(spec.file.is_c for spec in problem.specs) else settings.backend
        prepare_backend(self.backend)

    def run(self, tables: Sequence[Table] | None = None) -> list[Trial]:
        """Searches `tables`, or else all that is worth trying."""
        problem, strategy = self._problem, self._settings.strategy
        if tables is None and not problem.has_matrix and problem.specs[0].file.one_by_one:
            return self._one_by_one(problem.space(problem.specs[0]))
        if tables is None:
            tables = [table for spec in problem.specs if len(table := self._worth_trying(problem.space(spec)))]
        if strategy == "hierarchical":
            self._search_hierarchically(tables)
        elif strategy == "eatss":
            self._search_by_tile_model(tables)
        else:
            for table in tables:
                self._search(table, strategy)
        return self._found(tables)

    def _one_by_one(self, space: Space[Any]) -> list[Trial]:
        """Searches each launch's parameters in turn, with the others at their best so far. A trial times them all."""
        file, settings, trials = space.spec.file, self._settings, dict[str, Trial]()
        groups = {tuple(file.parameters_of(step)): step for step in reversed(range(len(file.launches)))}
        best = starting_point(space)
        for names, step in sorted(groups.items(), key=lambda group: group[1]) if best else ():
            table = around(space, best or {}, names)
            if settings.strategy == "eatss":
                self._search(table := self._shortlisted(table, step), "brute_force")
                found = self._found([table])
            else:
                found = self.run([table])
            trials |= {repr(each.parameters): each for each in found}
            best = next(
                (each.parameters for each in ranked(found, settings.trial_objective, settings.max_slowdown)), best
            )
        return list(trials.values())

    def _found(self, tables: Sequence[Table]) -> list[Trial]:
        found = (self._journal.get(table.space.spec, c) for table in tables for c in _with_fixed(table))
        return [trial for trial in found if trial]

    def _shortlisted(self, table: Table, step: int | None = None) -> Table:
        """The table's first configuration, and the tile model's picks for the whole kernel or for one launch."""
        from autotune_lib.search.tile_shortlist import of_launch, shortlist  # loads Z3

        limits = self._problem.device.limits()
        picks = shortlist(table, limits) if step is None else of_launch(table, step, limits)
        return Table.of(table.space, [table[0], *picks]).collapsed()

    def _worth_trying(self, space: Space[Any]) -> Table:
        """Leaves out blocks with too many threads, as Kernel Tuner does, so that they do not count as failures."""
        table, file = worth_trying(space), space.spec.file
        if self._problem.has_matrix and not (len(table) or space.spec.is_shipped):
            self.skipped.append(f"{file.name}: its `restrictions` and `worth_trying` leave nothing for this input")
        if self._problem.has_matrix or file.is_c:
            return table
        threads = (" * ".join(f"({side})" for side in launch.block) for launch in file.launches)
        fitting = table.where(" and ".join(f"{each} <= {MAX_THREADS}" for each in threads))
        if left_out := len(table) - len(fitting):
            self.skipped.append(
                f"{file.name}: {left_out:,} configurations have more than {MAX_THREADS} threads in a block"
            )
        return fitting

    def _search_by_tile_model(self, tables: Sequence[Table]) -> None:
        """Tries the default and the tile model's shortlist. Sparse kernels with no loop nest are searched instead."""
        problem, unmodelled = self._problem, []
        if self.backend == "c":
            raise ValueError("the strategy eatss models a GPU, so it cannot tune a kernel in C")
        for table in tables:
            if problem.has_matrix and not table.space.spec.file.nest:
                unmodelled.append(table)
            else:
                self._search(self._shortlisted(table), "brute_force")
        self._search_hierarchically(unmodelled)

    def _search_hierarchically(self, tables: Sequence[Table]) -> None:
        """One search of all kernels, which for a matrix starts from what the database's nearest records predict."""
        if not tables:
            return
        problem, budget, model = self._problem, self._settings.max_evaluations, None
        if problem.has_matrix:
            predictor = Predictor(problem.device.gpu, lookups.neighbours(problem, current_options()))
            model = model_of(tables, predictor.times_us)
        tree = tree_of(tables)
        # A user's default, which untuned calls run, is first in its table.
        defaults = [
            int(start) for table, start in zip(tables, tree.starts, strict=False) if not table.space.spec.is_shipped
        ]
        strategy = HierarchicalStrategy(HierarchicalSearch(tree, model), budget, defaults)
        by_name = {table.space.spec.name: table for table in tables}
        for table in tables:
            share = math.ceil(budget * len(table) / sum(map(len, tables)))
            self._compile(table.space, self._untried(table.space.spec, table.configurations()), share)
        while wanted := strategy.wanted:
            table, configuration = by_name[wanted[0]], wanted[1]
            space, setting = table.space, table.space.settings(configuration)
            if trial := self._journal.get(space.spec, configuration):
                strategy.tell(cost(trial, self._settings.trial_objective))
                continue
            peers = table.configurations() if len(table) <= _MOST_PEERS else [configuration]
            group = [c for c in self._untried(space.spec, peers) if space.settings(c) == setting]
            stored, group = self._launchable(space, setting, group)
            if not stored or configuration not in group:
                strategy.skip()
            elif self._attempt(space, stored, partial(strategy.tune_among, group)) and strategy.wanted == wanted:
                self._journal.add_failure(space.spec, configuration, TOO_LARGE)

    def _launchable(
        self, space: Space, setting: dict[str, int], group: list[Configuration]
    ) -> tuple[Stored | None, list[Configuration]]:
        """The format that a group shares, and those of the group that the GPU can launch on it."""
        try:
            stored = self._problem.store(space.spec, setting)
        except Unsuitable as reason:
            if (note := f"{space.spec.name}: {reason}") not in self.skipped:
                self.skipped.append(note)
            return None, []
        gpu, fitting, spec = self._problem.device.gpu, [], space.spec
        steps = range(0 if spec.file.is_c else len(spec.file.launches))
        for configuration in group:
            geometries = [space.geometry(configuration, stored.sizes, step) for step in steps]
            if all(geometry.fits(gpu) for geometry in geometries):
                fitting.append(configuration)
            # A format's tiles often need too much shared memory for a matrix, which is no fault of the spec.
            elif (not stored.sizes or geometries[0].shared_bytes <= gpu.max_shared_bytes) and not self._journal.get(
                spec, configuration
            ):
                self._journal.add_failure(spec, configuration, TOO_LARGE)
        return stored, fitting

    def _search(self, table: Table, strategy: str) -> None:
        space, spec, configurations = table.space, table.space.spec, _with_fixed(table)
        musts = (space.default() if self._problem.has_matrix else starting_point(space), spec.file.fixed)
        required = [c for c in configurations if c in musts]
        by_setting = defaultdict(list)
        for configuration in configurations:
            by_setting[tuple(space.settings(configuration).items())].append(configuration)

        for setting, group in by_setting.items():
            if not self._untried(spec, group):
                continue
            stored, group = self._launchable(space, dict(setting), group)
            if not stored:
                continue
            budget = len(group)
            if strategy != "brute_force":
                budget = math.ceil(self._settings.max_evaluations * len(group) / len(configurations))
            self._compile(space, self._untried(spec, group), budget)
            if budget < len(group):
                self._measure(space, stored, [c for c in required if c in group], len(required))
            self._measure(space, stored, group, budget)

    def _untried(self, spec: Spec, configurations: list[Configuration]) -> list[Configuration]:
        return [c for c in configurations if self._journal.get(spec, c) is None]

    def _compile(self, space: Space, configurations: list[Configuration], budget: int) -> None:
        """Fills the binary cache on all cores, unless Kernel Tuner on one core would be done with `budget` sooner."""
        cores = len(os.sched_getaffinity(0))
        if len(configurations) > budget * cores:
            return

        def failure(configuration: Configuration) -> str | None:
            try:
                for unit in units_of(space, configuration):
                    self._problem.device.binary(*unit)
            except CompileError as error:
                if is_disk_full(error):
                    raise
                return summary_of(error)
            return None

        started = time.perf_counter()
        with ThreadPoolExecutor(cores) as pool:
            for configuration, reason in zip(configurations, pool.map(failure, configurations), strict=True):
                if reason:
                    self._journal.add_failure(space.spec, configuration, reason)
        self.compile_s += time.perf_counter() - started

    def _measure(self, space: Space, stored: Stored, group: list[Configuration], budget: int) -> None:
        """Runs the strategy until `budget` of the group are in the journal, going on after each failure."""
        while (untried := self._untried(space.spec, group)) and (left := budget - len(group) + len(untried)) > 0:
            if self._attempt(space, stored, partial(tune_among, untried, self._settings.strategy, left)):
                return

    def _attempt(self, space: Space, stored: Stored, tune: Callable[..., list[Configuration]]) -> bool:
        """One `tune_kernel` call. False if a configuration's failure ended it early."""
        spec, journal = space.spec, self._journal
        # The matrix holds its shared arrays weakly, so the last rig is kept, or each call would make them again.
        rig = self._rig = Rig(self._problem, space, stored, journal, self._sample_of, self.backend)
        try:
            visited = tune(**kernel_arguments(rig, self._settings, self._sensor))
        except Exception as error:
            if (
                rig.trial is None
                or isinstance(error, MemoryError)
                or is_disk_full(error)
                or rig.trial.time_us is not None
            ):
                raise
            try:
                self._problem.device.synchronize()
            except GpuError:
                journal.add_failure(spec, rig.trial.parameters, f"{FAULT}: {summary_of(error)}")
                raise ContextLost(f"{spec.name} faulted with {rig.trial.parameters}") from error
            journal.add_failure(spec, rig.trial.parameters, summary_of(error))
            rig.restore()
            return False
        finally:
            announce(None)
        rig.restore()
        for configuration in self._untried(spec, visited):  # Kernel Tuner skipped them without asking observers
            journal.add_failure(spec, configuration, TOO_LARGE)
        return True


def _with_fixed(table: Table) -> list[Configuration]:
    configurations, fixed = table.configurations(), table.space.spec.file.fixed
    is_missing = fixed and fixed not in configurations and table.space.is_legal(fixed)
    return [*configurations, fixed] if fixed and is_missing else configurations
