"""Finds a kernel for one case of a matrix at each rung. The ladder decides when, and on which thread."""

from collections.abc import Callable
from enum import Enum, auto
from functools import partial
from typing import NamedTuple

from autotune_lib.database.decisions import Decision
from autotune_lib.gpu.device import Device
from autotune_lib.ops.case import Case
from autotune_lib.programs.bound import Bound
from autotune_lib.programs.builders import fusing
from autotune_lib.programs.device_matrix import DeviceMatrix
from autotune_lib.programs.features import find_features
from autotune_lib.programs.general import bind_general
from autotune_lib.programs.problem import Problem
from autotune_lib.programs.symmetry import SYMMETRIC
from autotune_lib.runtime.placement import Placement
from autotune_lib.selection import energy_probe, from_decisions, reordering
from autotune_lib.selection.choice import Basis, Choice
from autotune_lib.selection.cost_model import is_long, overflows_cache
from autotune_lib.selection.estimate import Estimate
from autotune_lib.selection.options import Options
from autotune_lib.selection.probe import check, contenders, few_contenders, prepare, probe, rehearse
from autotune_lib.selection.sources import Circumstances, choose, winner_of

Serving = tuple[Choice, Bound]
_WHY = "it runs on the arrays as they are, until the matrix's calls have paid for a choice"


class Rung(Enum):
    AS_IT_IS = auto()
    CHOSEN = auto()
    CHECKED = auto()
    TIMED = auto()
    TOP = auto()


class PreparedRace(NamedTuple):
    """A check or a probe whose contenders are being compiled."""

    estimate: Estimate
    reorder_us: float  # the time to reorder the rows, if a contender needs that. It postpones the race


class _NeedsTiming(Exception):
    """The first choice rests on a check, which only the program's own thread can time."""


def _refuse_timing() -> None:
    raise _NeedsTiming


class Chooser:
    problem: Problem  # set by the first choice

    def __init__(self, placement: Placement, device: Device, case: Case, options: Options) -> None:
        self._placement, self._device, self._case, self._options = placement, device, case, options
        # Matrices that are related by `with_values` share this progress.
        self.shared = placement.structure.progress[device.gpu.index, case, options]
        self.endings = frozenset[int]()  # the forms of the kernel that solves need, as `fusing` names them

    def general(self, narrows: bool) -> Serving | None:
        """Binds the general kernel, for the first rung. With `narrows`, the values are compressed at once."""
        device = self._device
        formats = self._placement.structure.quick_formats.setdefault(device.gpu.index, {})
        with device.setup():
            found = bind_general(self._placement.device_matrix(device), self._case, formats, narrows)
        return found and (Choice(found[0], Basis.DEFAULT, _WHY), found[1])

    def first_choice(self, wait: Callable[[], None] | None, may_climb: bool = False) -> Serving:
        """Chooses and binds the second rung's kernel. `Circumstances` explains the arguments."""
        with self._device.setup():
            choice, bound = self._fused(*self._upload_and_choose(Circumstances(None, may_climb, wait=wait)))
        is_guess = not choice.is_settled and choice.basis in (Basis.ESTIMATE, Basis.PROBE)
        if self._options.deterministic or is_guess:
            self.shared.estimated.setdefault(self._is_symmetric, choice)
        self.shared.has_chosen = True
        self._placement.structure.quick_formats.pop(self._device.gpu.index, None)
        return choice, bound

    @property
    def _is_symmetric(self) -> bool:
        return bool(self.problem.features.get(SYMMETRIC)) and not self._options.deterministic

    def untimed_first_choice(self) -> Serving | None:
        """Makes the first choice in the background. If that needs a check, compiles its kernels and returns None."""
        try:
            return self.first_choice(_refuse_timing)
        except _NeedsTiming:
            rehearse(self.problem, few_contenders(Estimate(self.problem, self._options)))
            self.shared.has_chosen = True
            return None
        finally:
            self.shared.is_choosing = False

    def _upload_and_choose(self, now: Circumstances) -> Serving:
        """Uploads the matrix if needed, and chooses a kernel. The uploaded copy lasts only as long as this call."""
        device, structure = self._device, self._placement.structure
        placed = self._placement.device_matrix(device)
        matrix = placed.matrix.moved(device.xp)
        found = structure.features = structure.features or find_features(device, matrix)
        uploaded = DeviceMatrix(device, matrix, placed.shared, {} if self._options.mode == "probe" else None)
        problem = Problem.of_matrix(uploaded, found.features, self._case, found.fingerprint).narrowed()
        self.problem = problem.on(placed)
        chosen = choose(problem, self._options, now._replace(estimated=self.shared.estimated.get(self._is_symmetric)))
        self._placement.hand_on(device.gpu.index)
        return chosen

    def _fused(self, choice: Choice, bound: Bound) -> Serving:
        """Compiles the forms of the kernel that solves need."""
        for ending in self.endings:
            fusing(bound.program, ending)
        return choice, bound

    def rung_of(self, first: Choice) -> Rung:
        """Returns the rung that a first choice reaches. For a long call it has already tried communities."""
        problem = self.problem
        if first.is_settled:
            return Rung.TIMED
        may_gain = reordering.may_have_communities(problem) and overflows_cache(problem) and not is_long(problem)
        return Rung.CHOSEN if may_gain or self._is_unraced(first) else Rung.CHECKED

    def _is_unraced(self, choice: Choice) -> bool:
        """Whether nothing tells how the choice compares with this version of cuSPARSE."""
        return choice.vendor_us is None and bool(self.problem.exact_vendors)

    def prepared_race(self, rung: Rung, serving: Choice) -> PreparedRace | None:
        """Prepares the check or probe that follows this rung. Returns None if a check has nothing to find out."""
        problem, is_probe = self.problem, rung is not Rung.CHOSEN
        estimate = Estimate(problem, self._options, is_whole=is_probe, may_order=True)
        candidates = contenders(estimate) if is_probe else few_contenders(estimate)
        if not (is_probe or any(map(reordering.reorders, candidates)) or self._is_unraced(serving)):
            return None
        prepare(problem, estimate, candidates)
        return PreparedRace(estimate, reordering.expected_us(candidates, problem.matrix.nnz))

    def run_race(self, rung: Rung, race: PreparedRace, stream: int, serving: Serving) -> Callable[[], Serving] | None:
        """Waits for the stream, and times the contenders. Returns a function that binds the winner on any thread."""
        with self._device.setup():
            self._device.wait_for(stream)
            problem = self.problem.on(self.problem.device_matrix.for_trials())
            decision = self._decision(rung, problem, race.estimate, serving[0])
        return partial(self._winner, problem, decision, serving) if decision else None

    def _decision(self, rung: Rung, problem: Problem, estimate: Estimate, serving: Choice) -> Decision | None:
        options = self._options
        if rung is Rung.CHOSEN:
            if any(map(reordering.reorders, few_contenders(estimate))):
                reordering.look_for_communities(problem)
            is_worth_it = self._is_unraced(serving) or reordering.may_have_communities(problem)
            return check(problem, options, estimate, serving.candidate) if is_worth_it else None
        if rung is Rung.CHECKED:
            stored = from_decisions.recall(problem, *from_decisions.FINISHED)
            return stored or probe(problem, options, estimate, serving.candidate)
        return from_decisions.recall(problem, "energy") or energy_probe.probe_energy(problem, options, estimate)

    def _winner(self, problem: Problem, decision: Decision, serving: Serving) -> Serving:
        with self._device.setup():
            return self._fused(*winner_of(problem, decision, self._options, serving))
