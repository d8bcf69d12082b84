"""`make figures`, with its commands only noted."""

import re
from datetime import date
from pathlib import Path

import pytest
import typer

from autotune_lib import paths
from autotune_lib.cli.main import app
from autotune_lib.files import resume_lines, write_lines
from benchmarks import figures, provenance
from benchmarks.__main__ import app as studies
from benchmarks.tables import TABLES

PARTS = figures.parts(Path("folder"))


@pytest.fixture
def commands(tmp_path, monkeypatch):
    noted = []

    def python(*words):
        noted.append(words)
        if "--output" in words:
            write_lines(Path(words[-1]), [{"of": words[2]}])

    monkeypatch.setattr(paths, "PUBLISHED", tmp_path / "results" / "published")
    monkeypatch.setattr(figures, "_python", python)
    return noted


def test_every_published_file_has_a_part_whose_commands_exist():
    assert {part.publishes for part in PARTS.values()} - {""} == TABLES.keys()
    assert {path.stem for path in paths.PUBLISHED.glob("*.jsonl")} == TABLES.keys()
    words = [command for part in PARTS.values() for command in part.commands]
    for module, name, *rest in words:
        command = typer.main.get_command({"autotune_lib": app, "benchmarks": studies}[module]).commands[name]
        command = getattr(command, "commands", {}).get("".join(rest[:1]), command)
        assert {word for word in rest if word[0] == "-"} <= {each for option in command.params for each in option.opts}
    files = {paths.ROOT / word for command in words for word in command if word.endswith(".yaml")}
    assert files == set((paths.ROOT / "benchmarks" / "campaigns").iterdir())


def test_every_published_line_says_where_it_comes_from():
    for path in paths.PUBLISHED.glob("*.jsonl"):
        for line in resume_lines(path):
            assert PARTS[line["part"]].publishes == path.stem and re.fullmatch("[0-9a-f]{7,}", line["commit"])
            assert date.fromisoformat(line["date"]) and line["versions"]


def test_a_part_replaces_only_its_own_lines_and_runs_once_for_a_commit(commands, monkeypatch):
    for commit, wanted in (("one", ["bench-large", "bench-suite"]), ("one", ["bench-large"]), ("two", ["bench-suite"])):
        monkeypatch.setenv("COMMIT", commit)
        provenance.commit.cache_clear()
        figures.run(wanted)
    lines = resume_lines(paths.PUBLISHED / "bench.jsonl")
    assert [(Path(line["of"]).stem, line["commit"]) for line in lines] == [("suite", "two"), ("large", "one")]
    assert sum(words[1] == "suite" for words in commands) == 3 and commands[-1] == ("benchmarks", "pages")


@pytest.mark.parametrize(
    ("wanted", "message"), [(["solve"], "no part solve: choose from"), ([], "needs recorded spaces")]
)
def test_a_mistake_is_refused_before_anything_runs(commands, wanted, message):
    with pytest.raises(ValueError, match=message):
        figures.run(wanted)
    assert not commands
