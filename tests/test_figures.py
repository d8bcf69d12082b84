"""`make figures`, with its commands only noted."""

from pathlib import Path

import pytest
import typer

from autotune_lib import paths
from autotune_lib.cli.main import app
from autotune_lib.files import resume_lines, write_lines
from benchmarks import figures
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


def test_all_published_lines_are_of_one_state_of_the_code():
    assert len({line["source"] for path in paths.PUBLISHED.glob("*.jsonl") for line in resume_lines(path)}) == 1


def test_a_file_is_published_once_all_its_parts_are_done(commands):
    bench = paths.PUBLISHED / "bench.jsonl"
    assert "bench-large" in figures.run(["bench-suite"]) and not bench.exists()
    assert "bench-large" not in figures.run(["bench-patterns", "bench-large", "bench-suite"])
    lines = resume_lines(bench)
    assert [Path(line["of"]).stem for line in lines] == ["suite", "large", "patterns"]
    assert {line["source"] for line in lines} == {figures.source_hash()}
    assert sum(words[1] == "suite" for words in commands) == 3 and commands[-1] == ("benchmarks", "pages")


def test_other_code_is_measured_anew(commands, monkeypatch):
    for source in ("one", "one", "other"):
        monkeypatch.setattr(figures, "source_hash", lambda source=source: source)
        figures.run(["solves"])
    assert sum(words[1] == "solves" for words in commands) == 2


@pytest.mark.parametrize(
    ("wanted", "message"), [(["solve"], "no part solve: choose from"), ([], "needs recorded spaces")]
)
def test_a_mistake_is_refused_before_anything_runs(commands, wanted, message):
    with pytest.raises(ValueError, match=message):
        figures.run(wanted)
    assert not commands
