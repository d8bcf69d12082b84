"""How near the estimate and the probe come to exhaustive tuning, with the matrix left out of the database."""

import dataclasses
import statistics
from collections.abc import Iterable, Iterator, Sequence

from autotune_lib import paths
from autotune_lib.campaign.bench import first_choice, vendor_candidates
from autotune_lib.campaign.summary import table
from autotune_lib.gpu.driver import GpuError
from autotune_lib.ops.case import Case
from autotune_lib.selection.choice import Basis
from autotune_lib.selection.options import Options
from autotune_lib.tuning import finals
from benchmarks.left_out import LeftOut, Line

_METHODS = ("estimate", "probe")


def measure(subjects: Iterable[LeftOut]) -> Iterator[Line]:
    steps: dict[Case, Line] = {}
    for subject in subjects:
        with subject.problem.device.setup():
            line = _race(subject, steps)
        yield subject.line | line


def _race(subject: LeftOut, steps: dict[Case, Line]) -> Line:
    """`steps` holds the winners of this matrix's earlier cases, from which the vendor's composite is made."""
    problem = subject.problem.on(dataclasses.replace(subject.problem.resident, formats={}))
    choices = {
        "tuned": first_choice(problem, Options(str(paths.PUBLISHED / paths.DATABASE_NAME), mode="estimate")),
        "estimate": first_choice(problem, Options(subject.database, mode="estimate")),
        "probe": first_choice(problem, Options(subject.database, mode="probe")),
    }
    if choices["tuned"][0].basis not in (Basis.RECORD, Basis.HINT):
        raise ValueError("{matrix}, {case} has no published record for the {gpu}".format(**subject.line))
    sample = problem.sample()
    ours = {name: finals.entrant(problem, sample, each.candidate, bound) for name, (each, bound) in choices.items()}
    if wrong := [each.candidate for each in ours.values() if not each.is_right]:
        raise GpuError(f"{wrong[0]} gave a wrong result")
    vendors = finals.enter(problem, sample, vendor_candidates(problem, steps), [])
    finals.race(problem, [*ours.values(), *vendors])

    vendor = min(vendors, key=lambda finalist: finalist.time_us, default=None)
    winner = dataclasses.asdict(choices["tuned"][0].candidate)
    steps[problem.case] = winner | {"vendor": vendor and vendor.candidate.kernel, "all_vendor_us": bool(vendor)}
    line: Line = {"probed": len(choices["probe"][0].timings)}
    for name, finalist in (ours | ({"vendor": vendor} if vendor else {})).items():
        line |= {name: finalist.candidate.kernel, f"{name}_us": round(finalist.time_us, 3)}
    return line


def summarise(lines: Sequence[Line]) -> str:
    groups = {case: [line for line in lines if line["case"] == case] for case in (line["case"] for line in lines)}
    rows = [[name, *(cell for m in _METHODS for cell in _cells(group, m))] for name, group in groups.items()]
    rows.append(["all", *(cell for method in _METHODS for cell in _cells(lines, method))])
    header = ("measured", *(f"{m} {what}" for m in _METHODS for what in ("over tuned (worst)", "worst speed-up")))
    return "\n".join(table(header, rows))


def _cells(lines: Sequence[Line], method: str) -> list[str]:
    losses = [(line[f"{method}_us"] / line["tuned_us"], line["matrix"]) for line in lines]
    gains = [line["vendor_us"] / line[f"{method}_us"] for line in lines if "vendor" in line]
    mean, (worst, matrix) = statistics.geometric_mean(loss for loss, _ in losses), max(losses)
    return [f"{mean:.3f} ({worst:.2f}, {matrix})", f"{min(gains):.2f}x" if gains else "-"]
