"""Tunes the shipped database and measures every published figure, in parts that run once for a commit."""

import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from autotune_lib import paths
from autotune_lib.files import resume_lines, write_lines
from benchmarks.provenance import commit, stamped

Command = list[str]  # what follows `python -m`. OUTPUT stands for the part's own file of lines
OUTPUT = "OUTPUT"
_DATABASE = str(paths.PUBLISHED / paths.DATABASE_NAME)
# The large tier's short search leans on the records before it.
_TUNED = ("communities", "suite", "large", "as_given", "patterns", "generated", "other_kinds", "learning", "solvers")
_TENSOR_CORES = ("tensor_cores", "shuffled_blocks")
_UNKNOWNS = "--unknowns 2 --unknowns 3 --unknowns 6"
_SHORTLISTED = "--kernel covariance --kernel doitgen --kernel gemm --kernel gemver --kernel syr2k"  # 50 s each


class Part(NamedTuple):
    commands: list[Command]
    publishes: str = ""  # the file that gets its lines, in place of those that this part gave before


def _file(name: str) -> str:
    return f"benchmarks/campaigns/{name}.yaml"


def _study(command: str, publishes: str, *arguments: str) -> Part:
    return Part([["benchmarks", command, *arguments, "--output", OUTPUT]], publishes)


def parts(folder: Path) -> dict[str, Part]:
    """All parts, in the order in which they run."""
    energy = _study("energy", "energy", _file("energy"))
    energy.commands.append(["autotune_lib", "db", "merge", str(folder / paths.DATABASE_NAME), "-o", _DATABASE])
    spaces = sorted(map(str, Path("spaces").glob("*.json*")))
    return {
        **{f"tune-{name}": Part([["benchmarks", "tune", _file(name)]]) for name in (*_TUNED, *_TENSOR_CORES)},
        "tune-symmetric": Part([["benchmarks", "tune", _file("symmetric_neighbours"), *_UNKNOWNS.split()]]),
        "prune": Part([["benchmarks", "prune"]]),
        **{f"bench-{name}": _study("suite", "bench", _file(name)) for name in ("suite", "large", "patterns")},
        "bench-held-out": _study("held-out", "bench", _file("held_out")),
        "bench-symmetric": _study("symmetric", "bench", _file("symmetric")),
        "symmetric-solves": _study("symmetric-solves", "symmetric_solves", _file("symmetric")),
        "solves": _study("solves", "solves", _file("solves")),
        "multigrid": _study("multigrid", "multigrid", "matrices"),
        "multigrid-steps": _study("multigrid-steps", "multigrid_steps", "matrices"),
        "steps": _study("steps", "steps", _file("steps")),
        "messages": _study("messages", "messages", _file("messages")),
        "steps-large": _study("steps", "steps", _file("steps_large")),
        "batches": _study("batches", "batches", _file("batches")),
        "pagerank": _study("pagerank", "apps", _file("apps_graphs")),
        "first-call": _study("first-call", "first_call", _file("million")),
        "cold": _study("cold", "cold", _file("cold")),
        "host-cost": Part([["autotune_lib", "bench", "--host-cost", "--output", OUTPUT]], "host_cost"),
        "online": _study("online", "online", _file("online")),
        "tensor-cores": _study("tensor-cores", "tensor_cores", *map(_file, _TENSOR_CORES)),
        "energy": energy,
        "polybench": _study("polybench", "polybench", "polybench", "ppcg"),
        "shortlists": _study("shortlists", "shortlists", "polybench", *_SHORTLISTED.split()),
        "clustering": _study("clustering", "clustering", _file("clustering")),
        "search": _study("search", "search", *spaces, "--held-out", "spaces/held_out"),
    }


def run(wanted: Sequence[str]) -> None:
    """Runs and publishes the `wanted` parts, or all, apart from those that have run for this commit."""
    folder = paths.PUBLISHED.with_name("figures") / commit()
    known = parts(folder)
    if unknown := set(wanted) - known.keys():
        raise ValueError(f"there is no part {min(unknown)}: choose from {', '.join(known)}")
    if "search" in (wanted or known) and not any(Path("spaces/held_out").glob("*.json*")):
        raise ValueError("the part search needs recorded spaces in `spaces` and `spaces/held_out`: see docs/results.md")
    if {"polybench", "shortlists"} & {*(wanted or known)} and not (
        Path("polybench").is_dir() and Path("ppcg").is_dir()
    ):
        raise ValueError("PolyBench's parts need the folders `polybench` and `ppcg`: see docs/results.md")
    folder.mkdir(parents=True, exist_ok=True)
    for name, part in known.items():
        if name in (wanted or known) and not (folder / f"{name}.done").exists():
            print(f"== {name}", flush=True)
            for command in part.commands:
                _python(*(str(folder / f"{name}.jsonl") if word == OUTPUT else word for word in command))
            if part.publishes:
                _publish(name, resume_lines(folder / f"{name}.jsonl"), known)
            (folder / f"{name}.done").touch()
    _python("autotune_lib", "report", str(paths.PUBLISHED))
    _python("benchmarks", "pages")


def _publish(name: str, lines: list[dict[str, Any]], known: dict[str, Part]) -> None:
    """The lines of the file's other parts stay, and all are in the parts' order."""
    path, order = paths.PUBLISHED / f"{known[name].publishes}.jsonl", list(known)
    kept = [line for line in resume_lines(path) if line.get("part") in known.keys() - {name}]
    new = [stamped(line) | {"part": name} for line in lines]
    write_lines(path, sorted([*kept, *new], key=lambda line: order.index(line["part"])))


def _python(*words: str) -> None:
    if subprocess.call([sys.executable, "-m", *words]):
        raise ValueError(f"`python -m {' '.join(words)}` has failed. Run this again to go on from there")
