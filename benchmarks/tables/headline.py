"""The README's table, which has the headline figures of the others."""

from collections.abc import Callable, Iterator

from benchmarks.tables import nests, training
from benchmarks.tables.applications import SMALL_SYSTEM
from benchmarks.tables.markdown import Lines, gain, grouped, mean, over_peer, table

Row = tuple[str, str, list[float]]  # the work, the peer, and the gain in each case
_CALLS = {
    "SpMV in float64": ("float64", {"spmv"}),
    "SpMM in float32": ("float32", {"spmm"}),
    "SDDMM and attention in float32": ("float32", {"sddmm", "attention"}),
}


def _gains(lines: Lines) -> list[float]:
    return list(map(over_peer, lines))


def _version(lines: Lines, library: str) -> str:
    return " and ".join(sorted({".".join(line["versions"][library].split(".")[:3]) for line in lines}))


def _calls(bench: Lines) -> Iterator[Row]:
    small = [line for line in bench if line["tier"] == "small" and line["has_values"] and line["all_vendor_us"]]
    for work, (dtype, operations) in _CALLS.items():
        lines = [line for line in small if line["dtype"] == dtype and line["op"] in operations]
        gains = [line["vendor_us"] / line["settled_us"] for line in lines]
        yield work, f"cuSPARSE {_version(lines, 'cusparse')}, its best algorithm", gains


def _training(steps: Lines, messages: Lines, batches: Lines) -> Iterator[Row]:
    steps_in, messages_in, batches_in = (
        grouped(each, lambda line: line["mode"]) for each in (steps, messages, batches)
    )
    for work, mode, lines, gains_of in (
        ("a training step", "eager", steps_in["eager"], training.gains),
        ("the same, compiled and graphed", "compiled and captured", steps_in["captured"], training.gains),
        ("a step of layers on generated kernels", "eager", messages_in["eager"], training.gains),
        ("mini-batches with `at.graphed`", "eager", batches_in["graphed"], _gains),
    ):
        yield work, f"PyG {_version(lines, 'torch_geometric')}, {mode}", gains_of(lines)


def _solves(solves: Lines) -> Row:
    lines = [line for line in solves if line["solver"] == "cg" and line["nnz"] > SMALL_SYSTEM]
    return "a CG solve of a large system", f"CuPy {_version(lines, 'cupy')}", _gains(lines)


def summary(lines_of: Callable[[str], Lines]) -> str:
    rows = [
        *_calls(lines_of("bench")),
        *_training(*map(lines_of, ("steps", "messages", "batches"))),
        _solves(lines_of("solves")),
        ("PolyBench's loop nests in C, untuned", "PPCG 0.09, its defaults", nests.gains(lines_of("polybench"))),
    ]
    return table(
        ["work", "against", "cases", "gain, geometric mean", "worst"],
        ([work, peer, len(gains), gain(mean(gains)), gain(min(gains))] for work, peer, gains in rows),
    )
