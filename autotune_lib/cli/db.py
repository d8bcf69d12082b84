"""`autotune db`: the databases that a call would read, and the decisions that are stored."""

import sys
from collections.abc import Iterator

from autotune_lib.campaign.summary import label
from autotune_lib.database import decisions, store
from autotune_lib.database.decisions import Decision
from autotune_lib.runtime.explanation import listed
from autotune_lib.runtime.knowledge import databases
from autotune_lib.runtime.options import current_options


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
        yield f"{' ' if place else '*'} {each.time_us:9.1f} us  {each.kernel} ({listed(each.candidate)})"
