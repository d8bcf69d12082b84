"""The parts of the report."""

import itertools
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element

from autotune_lib.campaign.report.charts import LOSS, OURS, THEIRS, Point, plot, strips
from autotune_lib.campaign.report.markup import table, tag
from autotune_lib.campaign.summary import label
from autotune_lib.database.records import Record
from autotune_lib.programs.candidate import Candidate
from autotune_lib.specs.hashes import OWN
from autotune_lib.tuning.results import CaseResult, Trial

_FURTHEST, _MOST_FRONTS, _MOST_CAUSES, _MOST_OPEN_ROWS = 10, 12, 50, 40


class Row(NamedTuple):
    matrix: str
    result: CaseResult
    pick: Record

    @property
    def name(self) -> str:
        return f"{self.matrix}, {label(self.result.case)}"

    @property
    def over_floor(self) -> float | None:
        return self.pick.time_us / self.result.floor_us if self.result.floor_us else None


def grouped(rows: Iterable[Row], key: Callable[[Row], str]) -> dict[str, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return dict(sorted(groups.items()))


def _times(ratio: float | None) -> str:
    return f"{ratio:.2f}x" if ratio else "-"


def conditions(rows: Sequence[Row]) -> Iterator[Element]:
    records = [record for row in rows for record in row.result.records]
    dates = sorted({record.date for record in records})
    cells = [("date", " to ".join(dict.fromkeys((dates[0], dates[-1]))))]
    for name in dict.fromkeys(name for record in records for name in record.versions):
        cells.append((name, ", ".join(sorted({r.versions[name] for r in records if name in r.versions}))))
    for name in ("core", "memory"):
        if clocks := sorted({mhz for r in records if r.reading and (mhz := getattr(r.reading, f"{name}_mhz"))}):
            span = " to ".join(dict.fromkeys((f"{clocks[0]:,}", f"{clocks[-1]:,}")))
            cells.append((f"{name} clock", f"{span} MHz, while energy was measured"))
    cells += ((row.name, note) for row in rows for note in row.result.notes)
    yield tag("h3", "Conditions")
    yield table(("condition", "value"), cells)


def tuning_gains(rows: Sequence[Row]) -> Iterator[Element]:
    """What tuning gained for the kernels on plain arrays, and for the user's own sparse ones."""
    tuned = []
    for row in rows:
        records = (each for each in (row.pick, *row.result.records) if not each.candidate.is_vendors)
        if record := next((each for each in records if each.is_of_arrays or each.source_hash.startswith(OWN)), None):
            tuned.append((row, record))
    if tuned:
        yield tag("h3", "What tuning gained")
        yield tag(
            "p",
            "Each value has its fastest trial over the fastest of all, and a parameter is worth the largest of those. "
            "The choice is from the finals, which are timed with more care.",
        )
    for row, record in tuned:
        gain = f", {_times(record.default_us / record.time_us)} the default" if record.default_us else ""
        summary = tag("summary", f"{row.name}: {record.kernel} in {record.time_us:.1f} us{gain}")
        cells = [
            (
                name,
                str(record.parameters[name]),
                _times(max(each.values())),
                ", ".join(f"{v}: {each[v]:.2f}" for v in sorted(each, key=lambda v: (isinstance(v, str), v))),
            )
            for name, each in sorted(record.slowdowns.items(), key=lambda item: -max(item[1].values()))
        ]
        opened = {"open": ""} if len(tuned) <= _MOST_FRONTS else {}
        yield tag("details", summary, table(("parameter", "chosen", "worth", "values"), cells), **opened)


def speed_ups(rows: Sequence[Row]) -> Iterator[Element]:
    if not (rows := [row for row in rows if row.pick.gain or not row.pick.is_of_arrays]):
        return
    yield tag("h3", "Speed-up over the vendor's best algorithm")
    if compared := [row for row in rows if row.pick.gain]:
        worst, groups = (
            min(compared, key=lambda row: row.pick.gain or 0),
            grouped(compared, lambda r: label(r.result.case)),
        )
        mean = statistics.geometric_mean(row.pick.gain or 1 for row in compared)
        yield tag(
            "p",
            *("The tuned kernels run at ", tag("strong", _times(mean)), " the vendor's speed, in geometric mean. "),
            *("Worst case: ", tag("strong", _times(worst.pick.gain)), f" on {worst.name}. "),
            "An algorithm that fails the accuracy check, as most of cuSPARSE's do in float16, is left out.",
        )
        gains = {name: {row.matrix: row.pick.gain or 0 for row in group} for name, group in groups.items()}
        if len(compared) > 1:
            yield tag("div", strips(gains, "A dot is a matrix, and the bar is the geometric mean"), class_="wide")
    header = ("input", "speed-up", "winning kernel", "time, us", "vendor, us", "over the floor", "parameters")
    for name, group in grouped(rows, lambda row: label(row.result.case)).items():
        cells: list[Sequence[Any]] = [
            (
                row.matrix + " (shared GPU)" * bool(row.pick.other_processes),
                tag("span", _times(row.pick.gain), class_="loss" if (row.pick.gain or 1) < 1 else "gain"),
                row.pick.kernel,
                *(f"{time:.1f}" if time else "-" for time in (row.pick.time_us, row.pick.vendor_us)),
                *(_times(row.over_floor), tag("small", row.pick.candidate.listed())),
            )
            for row in sorted(group, key=lambda row: -(row.pick.gain or 0))
        ]
        opened = {"open": ""} if len(group) == len(rows) or len(rows) <= _MOST_OPEN_ROWS or not compared else {}
        yield tag("details", tag("summary", f"{name}: each input, best first"), table(header, cells), **opened)


def floors(rows: Sequence[Row]) -> Iterator[Element]:
    known = sorted((row for row in rows if row.over_floor), key=lambda row: -(row.over_floor or 0))
    if not known:
        return
    yield tag("h3", "Distance to the memory floor")
    yield tag(
        "p",
        "The floor is the time to move the CSR arrays and each operand once, at a copy's bandwidth. "
        "Caches and smaller formats can beat it, and no launch takes less than about 2 us.",
    )
    points = [Point(row.result.floor_us or 0, row.over_floor or 0, row.name) for row in known]
    level = [Point(extreme(point.x for point in points), 1, colour=THEIRS) for extreme in (min, max)]
    if len(points) > 1:
        yield plot(points, [level], "floor, us", "time over the floor", width=640)
    cells = ((row.name, _times(row.over_floor), f"{row.pick.time_us:.1f}", row.pick.kernel) for row in known)
    yield table(("furthest", "over the floor", "time, us", "kernel"), itertools.islice(cells, _FURTHEST))


def _energy_points(result: CaseResult) -> list[Point]:
    """A (time, energy) point for each configuration. A finalist's measurement replaces that of its trial."""
    points = {}
    readings: list[Trial | Record] = [*result.trials, *result.records]
    for each in readings:
        if each.time_us and each.energy_uj:
            candidate = Candidate(each.kernel, each.parameters)
            name = f"{each.kernel} ({candidate.listed()})"
            points[name] = Point(each.time_us, each.energy_uj, name, THEIRS if candidate.is_vendors else OURS)
    return list(points.values())


def _front(points: Sequence[Point]) -> list[Point]:
    return [point for point in sorted(points) if not any(other.x < point.x and other.y < point.y for other in points)]


def fronts(rows: Sequence[Row]) -> Iterator[Element]:
    cases = [(row, points) for row in rows if len(points := _energy_points(row.result)) > 1]
    if not cases:
        if not rows[0].pick.gpu.startswith("CPU "):
            yield tag("p", "No case has a time/energy front. The campaign's field “energy: finalists” gives each one.")
        return
    yield tag("h3", "Time and energy")
    relative = [
        Point(row.pick.time_us / theirs.x, row.pick.energy_uj / theirs.y, row.name)
        for row, points in cases
        for theirs in points
        if theirs.colour == THEIRS and row.pick.energy_uj
    ]
    if len(relative) > 1:
        yield plot(relative, [], "the pick's time over the vendor's", "its energy over the vendor's", width=640)
    shown = sorted(cases, key=lambda case: (-len(_front(case[1])), -len(case[1])))[:_MOST_FRONTS]
    yield tag(
        "p",
        "Blue is ours, and grey the vendor's. A line joins the points that no other beats on both. "
        f"These are the {len(shown)} of {len(cases)} cases with the longest fronts.",
    )
    figures = []
    for row, points in shown:
        figures.append(
            tag("figure", tag("figcaption", row.name), plot(points, [_front(points)], "time, us", "energy, uJ"))
        )
    yield tag("div", *figures, class_="figures")


def _progress(result: CaseResult) -> list[float]:
    """The best time so far divided by the final best, after each trial from the first successful one on."""
    times = [trial.time_us or float("inf") for trial in result.trials]
    best = list(itertools.dropwhile(lambda time: time == float("inf"), itertools.accumulate(times, min)))
    return [time / best[-1] for time in best]


def convergence(rows: Sequence[Row]) -> Iterator[Element]:
    figures = []
    for op, group in grouped(rows, lambda row: row.result.case.op).items():
        curves = [curve for row in group if (curve := _progress(row.result))]
        if any(curve[0] > 1 for curve in curves):
            steps = list(enumerate(itertools.zip_longest(*curves, fillvalue=1.0), 1))
            lines = [
                [Point(step, summary(ratios), colour=colour) for step, ratios in steps]
                for summary, colour in ((max, LOSS), (statistics.median, OURS))
            ]
            caption = tag("figcaption", f"{op}, {len(curves)} case" + "s" * (len(curves) > 1))
            figures.append(tag("figure", caption, plot([], lines, "trials", "over the best")))
    if figures:
        yield tag("h3", "Search convergence")
        yield tag("p", "The best time so far over the search's best: the median case in blue, and the worst in red.")
        yield tag("div", *figures, class_="figures")


def failures(jobs: Sequence[str], rows: Sequence[Row]) -> Iterator[Element]:
    yield tag("h2", "Failures")
    causes, examples = Counter[tuple[str, str]](), dict[tuple[str, str], str]()
    for row in rows:
        for trial in (trial for trial in row.result.trials if trial.failure):
            causes[key := (trial.kernel, trial.cause)] += 1
            examples.setdefault(key, f"{row.name}: {trial.parameters}{(trial.failure or '').removeprefix(trial.cause)}")
    if jobs:
        yield table(("jobs",), ([text] for text in jobs))
    if causes:
        cells = ((*key, str(count), examples[key]) for key, count in causes.most_common(_MOST_CAUSES))
        yield table(("kernel", "cause", "trials", "for example"), cells)
    if not (jobs or causes):
        yield tag("p", "No job and no configuration failed.")
