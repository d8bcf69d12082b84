"""The table that ends a campaign or a benchmark."""

import math
import statistics
from collections.abc import Sequence

from autotune_lib.campaign.jobs import JobResult
from autotune_lib.database.objectives import cost, ranked
from autotune_lib.database.records import Record
from autotune_lib.matrix.dtypes import BYTES
from autotune_lib.ops import OPERATIONS
from autotune_lib.ops.case import Case
from autotune_lib.tuning.results import CaseResult

SHORT_TABLE = 20


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in (header, *rows)]


def label(case: Case) -> str:
    """Names a case by what the user asked for, and so leaves out whether the matrix has values."""
    words = [
        word for word in case.variant.split(",") if word not in ("weighted", "unweighted", "plain", "shipped", "own")
    ]
    return " ".join([case.op, case.dtype, *[f"width {case.width}"] * (case.width > 1), *words])


def speed_ups(cases: Sequence[tuple[str, str, float]]) -> list[str]:
    """A line for each group with its mean and worst speed-up. `cases` holds (group, matrix, speed-up)."""
    lines = []
    for group in dict.fromkeys(case[0] for case in cases):
        members = [(gain, matrix) for name, matrix, gain in cases if name == group]
        mean, (worst, matrix) = statistics.geometric_mean(gain for gain, _ in members), min(members)
        lines.append(
            f"{group}: {mean:.2f}x cuSPARSE's best, geometric mean of {len(members)}; worst {worst:.2f}x, {matrix}"
        )
    return lines


def pick(job: JobResult, result: CaseResult) -> Record:
    """The record that the objective picks, or the fastest if none has the energy that it needs."""
    return (ranked(result.records, job.objective, job.max_slowdown) or result.records)[0]


def summarise(results: Sequence[JobResult], most_rows: float = math.inf) -> str:
    """The table of results. With more cases than `most_rows`, it lists those with the least speed-up over cuSPARSE."""
    rows, gains, notes = [], [], []
    cases = [(job, result) for job in results for result in job.cases if result.records]
    for job, result in sorted(cases, key=lambda case: case[1].records[0].gpu):
        best = pick(job, result)
        if cost(best, job.objective) is None:
            notes.append(f"warning: {job.matrix}, {label(best.case)} has no energy record, so its fastest is shown")
        notes += (f"{job.matrix}, {label(best.case)}: {note}" for note in result.notes)
        gain = best.gain
        failed = sum(trial.failure is not None for trial in result.trials)
        tried = f"{len(result.trials)}" + (f" ({failed} failed)" if failed else "")
        figures = (
            f"{best.time_us:.1f}",
            f"{best.energy_uj:.0f}" if best.energy_uj else "-",
            f"{gain:.2f}x" if gain else "-",
        )
        effort = (tried, f"{result.tuning_s:.1f}", f"{best.origin}, {best.gpu}")
        rows.append((job.matrix, label(best.case), best.kernel, *figures, *effort))
        if gain and best.op in OPERATIONS:
            gains.append((f"{label(best.case)}, {best.origin}, {best.gpu}", job.matrix, gain))
        if ratios := [t.stock_energy_uj / t.energy_uj for t in result.trials if t.stock_energy_uj and t.energy_uj]:
            spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
            notes.append(f"{job.matrix}, {label(best.case)}: the stock NVMLObserver reads {spread} times our energy")
    if shared := sum(bool(result.records[0].other_processes) for _, result in cases):
        notes.append(f"warning: another process was on the GPU during {shared} cases, and their records say so")
    if gains and any(BYTES.get(result.case.dtype) == 2 for _, result in cases):
        notes.append(
            "cuSPARSE's algorithms that are inexact in a half type are left out. `autotune bench` counts them."
        )
    if len(rows) > most_rows:
        notes.append(f"These are the {most_rows} least gains of {len(rows)} cases. The report has them all.")
        rows = sorted(rows, key=lambda row: math.inf if row[5] == "-" else float(row[5][:-1]))[: int(most_rows)]
    header = ("input", "case", "kernel", "time_us", "energy_uj", "speed-up", "trials", "tuning_s", "source")
    return "\n".join([*table(header, rows), "", *speed_ups(gains), *notes]) if rows else "No input has a result."
