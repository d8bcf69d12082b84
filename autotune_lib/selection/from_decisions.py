"""Finds the stored decision of a probe or an online search, and gives the choices that follow from it."""

from collections.abc import Iterator

from autotune_lib.database import decisions, objectives
from autotune_lib.database.decisions import Decision, Method, Timing
from autotune_lib.gpu import cusparse
from autotune_lib.programs.problem import Problem
from autotune_lib.selection.choice import Basis, Choice, Measured
from autotune_lib.selection.lookups import tolerated
from autotune_lib.selection.options import Options
from autotune_lib.selection.reordering import handicap, unordered_us

FINISHED: tuple[Method, ...] = ("online", "probe")
_HOW = {"probe": "a probe", "online": "an online search", "unfinished": "an online search that has not ended"}


def recall(problem: Problem, *methods: Method) -> Decision | None:
    """The first such stored decision whose kernels and cuSPARSE are unchanged. It loses kernels that are gone."""
    for path in decisions.stored(problem.device.gpu.model, problem.case, problem.fingerprint, methods):
        with tolerated():
            if (decision := decisions.read(path)) and cusparse.is_like(decision.cusparse):
                known = (each for each in decision.timings if problem.knows(each.candidate))
                decision.timings = [each for each in known if not problem.needs_symmetry(each.candidate)]
                if decision.ranked(1) and all(_is_current(problem, each) for each in decision.timings):
                    return decision
    return None


def _is_current(problem: Problem, each: Timing) -> bool:
    return problem.accepts(each.candidate) and problem.is_current(each.candidate, each.source_hash)


def _results(decision: Decision) -> tuple[list[Timing], tuple[Measured, ...], Timing | None]:
    """The timings with the fastest first, the same list for an explanation, and the vendor's best."""
    by_time = decision.ranked(1)
    timed = tuple(Measured(each.kernel, each.parameters, each.time_us or 0) for each in by_time)
    return by_time, timed, next((each for each in by_time if each.candidate.is_vendors), None)


def choices(decision: Decision, margin: float) -> Iterator[Choice]:
    """Yields a choice for each of the decision's candidates, the winner first."""
    by_time, timed, vendor = _results(decision)
    name, vendor_us = (vendor.kernel, vendor.time_us) if vendor else (None, None)
    where = f"{decision.sampled_share:.0%} of the entries" if decision.sampled_share < 1 else "this matrix"
    origin = f"{len(timed)} timed on {where} by {_HOW[decision.method]}, on {decision.date}"
    rival_us = unordered_us(by_time) if decision.sampled_share == 1 else None
    basis, is_settled = Basis.PROBE if decision.method == "probe" else Basis.ONLINE, decision.method in FINISHED
    for each in sorted(decision.ranked(margin), key=lambda each: each.score(margin) * handicap(each.candidate)):
        why = f"the best of {origin}"
        if each.candidate.is_vendors and not by_time[0].candidate.is_vendors:
            why = f"no kernel of ours took at most {margin:g} times its time, among {origin}"
        times = (each.time_us, name, vendor_us, timed)
        yield Choice(each.candidate, basis, why, *times, unordered_us=rival_us, is_settled=is_settled)


def for_energy(decision: Decision, options: Options) -> Iterator[Choice]:
    """Yields a choice for each candidate whose energy was measured, the best for the objective first."""
    by_time, timed, vendor = _results(decision)
    goal = objectives.described(options.objective, options.max_slowdown)
    name, vendor_us, vendor_uj = (vendor.kernel, vendor.time_us, vendor.energy_uj) if vendor else (None, None, None)
    why = f"the {goal} among a probe's {len(timed)} finalists, measured on this matrix on {decision.date}"
    for each in objectives.ranked(by_time, options.objective, options.max_slowdown):
        figures = (each.time_us, name, vendor_us, timed, each.energy_uj, vendor_uj)
        yield Choice(each.candidate, Basis.PROBE, why, *figures, is_settled=True)
