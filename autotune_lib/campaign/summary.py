"""The table that ends a campaign or a benchmark."""

import statistics
from collections.abc import Iterator, Sequence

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


def _row(job: JobResult, result: CaseResult) -> dict[str, str]:
    best, failed = pick(job, result), sum(trial.failure is not None for trial in result.trials)
    return {
        "input": job.matrix,
        "case": label(best.case),
        "kernel": best.kernel,
        "time_us": f"{best.time_us:.1f}",
        "energy_uj": f"{best.energy_uj:.0f}" if best.energy_uj else "-",
        "speed-up": f"{best.gain:.2f}x" if best.gain else "-",
        "trials": f"{len(result.trials)}" + (f" ({failed} failed)" if failed else ""),
        "tuning_s": f"{result.tuning_s:.1f}" if best.origin == "measured" else "-",
        "source": _source(best),
    }


def _source(record: Record) -> str:
    return f"{record.origin}, {record.gpu}"


def _notes(cases: Sequence[tuple[JobResult, CaseResult]]) -> Iterator[str]:
    for job, result in cases:
        name = f"{job.matrix}, {label(result.case)}"
        if cost(pick(job, result), job.objective) is None:
            yield f"warning: {name} has no energy record, so its fastest is shown"
        yield from (f"{name}: {note}" for note in result.notes)
        if ratios := [t.stock_energy_uj / t.energy_uj for t in result.trials if t.stock_energy_uj and t.energy_uj]:
            yield f"{name}: the stock NVMLObserver reads {min(ratios):.2f} to {max(ratios):.2f} times our energy"
    if shared := sum(bool(result.records[0].other_processes) for _, result in cases):
        yield f"warning: another process was on the GPU during {shared} cases, and their records say so"
    if any(BYTES.get(result.case.dtype) == 2 and pick(job, result).gain for job, result in cases):
        yield "cuSPARSE's algorithms that are inexact in a half type are left out. `autotune bench` counts them."


def summarise(results: Sequence[JobResult], most_rows: int | None = None) -> str:
    """The table of results. With more cases than `most_rows`, it lists the greatest and the least speed-ups."""
    cases = [(job, result) for job in results for result in job.cases if result.records]
    if not cases:
        return "No input has a result."
    cases.sort(key=lambda case: case[1].records[0].gpu)
    picks = [(job.matrix, pick(job, result)) for job, result in cases]
    sources = {_source(best) for _, best in picks}
    gains = [
        (label(best.case) + f", {_source(best)}" * (len(sources) > 1), matrix, best.gain)
        for matrix, best in picks
        if best.gain and best.op in OPERATIONS
    ]
    notes = list(_notes(cases))
    if most_rows and len(cases) > most_rows:
        notes.append(f"These are the greatest and the least gains of {len(cases)} cases. The report has them all.")
        cases.sort(key=lambda case: -(pick(*case).gain or 0))
        del cases[most_rows // 2 : -most_rows // 2]
    rows = [_row(*case) for case in cases]
    header = [name for name in rows[0] if any(row[name] != "-" for row in rows)]
    if len(sources) == 1:
        header.remove("source")
        notes.insert(0, f"Every figure is {sources.pop()}.")
    return "\n".join([*table(header, [[row[name] for name in header] for row in rows]), "", *speed_ups(gains), *notes])
