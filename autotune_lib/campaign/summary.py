"""The table that ends a campaign or a benchmark."""

import statistics
from collections.abc import Sequence

from autotune_lib.campaign.jobs import JobResult
from autotune_lib.ops.case import Case


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in (header, *rows)]


def label(case: Case) -> str:
    """Says what was asked for, and so leaves out whether the matrix has values."""
    words = [word for word in case.variant.split(",") if word not in ("weighted", "unweighted", "plain")]
    return " ".join([case.op, case.dtype, *[f"width {case.width}"] * (case.width > 1), *words])


def speed_ups(cases: Sequence[tuple[str, str, float]]) -> list[str]:
    """From (group, matrix, speed-up), a line for each group."""
    lines = []
    for group in dict.fromkeys(case[0] for case in cases):
        members = [(gain, matrix) for name, matrix, gain in cases if name == group]
        mean, (worst, matrix) = statistics.geometric_mean(gain for gain, _ in members), min(members)
        lines.append(
            f"{group}: {mean:.2f}x cuSPARSE's best, geometric mean of {len(members)}; worst {worst:.2f}x, {matrix}"
        )
    return lines


def summarise(results: Sequence[JobResult]) -> str:
    rows, gains = [], []
    cases = [(job.matrix, result, result.records[0]) for job in results for result in job.cases if result.records]
    for matrix, result, best in sorted(cases, key=lambda case: case[2].gpu):
        gain = best.vendor_us / best.time_us if best.vendor_us else None
        failed = sum(trial.failure is not None for trial in result.trials)
        tried = f"{len(result.trials)}" + (f" ({failed} failed)" if failed else "")
        figures = (f"{best.time_us:.1f}", f"{gain:.2f}x" if gain else "-", tried, f"{result.tuning_s:.1f}")
        rows.append((matrix, label(best.case), best.kernel, *figures, f"{best.origin}, {best.gpu}"))
        if gain:
            gains.append((f"{label(best.case)}, {best.origin}, {best.gpu}", matrix, gain))
    header = ("matrix", "case", "kernel", "time_us", "speed-up", "trials", "tuning_s", "source")
    return "\n".join([*table(header, rows), "", *speed_ups(gains)]) if rows else "No matrix has a result."


def failures(results: Sequence[JobResult]) -> list[str]:
    return [f"{result.matrix}: {result.error}" for result in results if result.error]
