"""Writes the generated parts of the docs. Each lies between `<!-- NAME -->` and `<!-- end -->`."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

from autotune_lib import paths
from autotune_lib.files import resume_lines
from benchmarks import reference
from benchmarks.chart import headline
from benchmarks.tables import TABLES
from benchmarks.tables.markdown import Lines

DOCS = paths.ROOT / "docs"
PART = re.compile(r"^<!-- (\w+/\w+) -->\n.*?^<!-- end -->$", re.MULTILINE | re.DOTALL)


def _published(make: Callable[[Lines], str], name: str) -> str:
    return make(resume_lines(paths.PUBLISHED / f"{name}.jsonl"))


MAKERS: dict[str, Callable[[], str]] = {
    **{f"{name}/{make.__name__}": partial(_published, make, name) for name, each in TABLES.items() for make in each},
    "reference/names": reference.names,
    "reference/commands": reference.commands,
}


def as_they_should_be() -> dict[Path, str]:
    def part(found: re.Match[str]) -> str:
        return f"<!-- {found[1]} -->\n\n{MAKERS[found[1]]()}\n\n<!-- end -->"

    pages = {path: PART.sub(part, path.read_text("utf-8")) for path in sorted(DOCS.glob("*.md"))}
    return pages | {DOCS / "speed_up.svg": headline().decode()}
