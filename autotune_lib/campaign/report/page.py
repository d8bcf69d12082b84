"""Puts the report together."""

from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element, tostring

from autotune_lib.campaign.outcome import Outcome, outcome_of
from autotune_lib.campaign.report import sections
from autotune_lib.campaign.report.markup import tag
from autotune_lib.campaign.report.sections import Row, grouped
from autotune_lib.campaign.summary import pick
from autotune_lib.files import replacing

_STYLE = """
body { font: 15px/1.45 sans-serif; color: #222; background: #fff; max-width: 66rem; margin: 2rem auto; padding: 0 1rem }
h2 { border-bottom: 1px solid #ccc; margin-top: 2.5rem }
p, figcaption, summary { overflow-wrap: anywhere }
table { border-collapse: collapse; margin: 0.5rem 0 1rem; font-variant-numeric: tabular-nums }
th, td { text-align: left; vertical-align: top; padding: 0.15rem 0.8rem 0.15rem 0; border-bottom: 1px solid #eee }
th { white-space: nowrap }
summary { cursor: pointer }
small { color: #666 }
svg { max-width: 100%; height: auto }
figure { margin: 0; width: 320px; font-size: 13px }
.figures { display: flex; flex-wrap: wrap; gap: 1rem; align-items: end }
.wide { overflow-x: auto }
.loss { color: #c8372d; font-weight: bold }
"""
_SECTIONS = (
    sections.speed_ups,
    sections.tuning_gains,
    sections.floors,
    sections.fronts,
    sections.convergence,
    sections.conditions,
)


def _body(outcome: Outcome) -> Iterator[Element]:
    rows = [Row(job.matrix, each, pick(job, each)) for job in outcome.results for each in job.cases if each.records]
    trials, inputs = [trial for row in rows for trial in row.result.trials], len({row.matrix for row in rows})
    yield tag("h1", "Tuning report")
    yield tag("p", f"Inputs: {inputs:,}. Cases: {len(rows):,}. Trials: {len(trials):,}.")
    failed = len(outcome.failures), sum(bool(trial.failure) for trial in trials)
    if any(failed):
        yield tag(
            "p", f"Failed jobs: {failed[0]}. Failed trials: {failed[1]}. The end of the page lists them.", class_="loss"
        )
    if shared := sum(bool(row.pick.other_processes) for row in rows):
        yield tag("p", f"Another process was on the GPU during {shared} of the cases.", class_="loss")
    for name, group in grouped(rows, lambda row: f"{row.pick.gpu}, {row.pick.origin}").items():
        yield tag("h2", name)
        for section in _SECTIONS:
            yield from section(group)
    yield from sections.failures(outcome.failures, rows)


def write_report(results: Path, output: Path) -> None:
    if output.suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"{output}: the report's name must end in .html")
    metas = tag("meta", charset="utf-8"), tag("meta", name="viewport", content="width=device-width")
    head = tag("head", *metas, tag("title", "Tuning report"), tag("style", _STYLE))
    page = tag("html", head, tag("body", *_body(outcome_of(results))), lang="en")
    with replacing(output) as scratch:
        scratch.write_bytes(b"<!doctype html>\n" + tostring(page, "utf-8", method="html"))
