"""`autotune db list`: the databases that a call would read, and the decisions that are stored."""

import sys
from collections.abc import Iterator
from pathlib import Path

from autotune_lib.campaign.summary import label, table
from autotune_lib.database import decisions, store
from autotune_lib.database.decisions import Decision
from autotune_lib.database.exports import write_jsonl
from autotune_lib.selection.lookups import databases
from autotune_lib.selection.options import current_options
from autotune_lib.selection.staleness import staleness


def show(as_json: bool) -> None:
    found = list(_readable())
    if as_json:
        for decision in found:
            print(decision.model_dump_json())
        return
    for path in databases(current_options()):
        try:
            records = store.read_all(path)
        except store.DatabaseError as error:
            print(f"warning: {error}", file=sys.stderr)
            continue
        models = ", ".join(sorted({record.gpu for record in records})) or "no GPU"
        print(f"Database {path}: {len({record.subject for record in records})} tuned cases, for {models}")
    print(f"Decisions in {decisions.folder()}: {len(found)}")
    for decision in found:
        print("", *_lines(decision), sep="\n")


def show_cases(path: Path, as_json: bool) -> None:
    """Prints the fastest record of each tuned case."""
    records = sorted(store.read_all(path), key=lambda record: -record.time_us)
    winners = sorted({r.subject: r for r in records}.values(), key=lambda r: (r.gpu, r.matrix, label(r.case)))
    if as_json:
        write_jsonl(winners, sys.stdout)
        return
    is_stale, rows = staleness(), []
    for each in winners:
        notes = [each.origin, *["stale"] * is_stale(each), *["shared GPU"] * bool(each.other_processes)]
        gain = f"{each.gain:.2f}x" if each.gain else "-"
        rows.append(
            [each.gpu, each.matrix, label(each.case), each.kernel, f"{each.time_us:.1f}", gain, ", ".join(notes)]
        )
    print("\n".join(table(("gpu", "input", "case", "kernel", "time_us", "speed-up", "notes"), rows)))


def _readable() -> Iterator[Decision]:
    for path in sorted(decisions.folder().glob("*.json")):
        try:
            if decision := decisions.read(path):
                yield decision
        except store.DatabaseError as error:
            print(f"warning: {path.name}: {error}", file=sys.stderr)


def _lines(decision: Decision) -> Iterator[str]:
    rows, cols = decision.shape
    yield f"{label(decision.case)}, {rows} x {cols} with {decision.nnz} entries ({decision.fingerprint})"
    sampled = f", on {decision.sampled_share:.0%} of the entries" if decision.sampled_share < 1 else ""
    yield f"{decision.method}, measured on the {decision.gpu} on {decision.date}{sampled}"
    for place, each in enumerate(decision.ranked(current_options().margin)):
        yield f"{' ' if place else '*'} {each.time_us:9.1f} us  {each.kernel} ({each.candidate.listed()})"
