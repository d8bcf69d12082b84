"""The README's table, which sums up the others."""

from collections.abc import Callable, Iterator

from benchmarks.tables import nests, training
from benchmarks.tables.applications import SMALL_SYSTEM
from benchmarks.tables.markdown import OPERATIONS, Lines, gain, grouped, mean, table

Row = tuple[str, str, list[float]]  # the work, the peer, and the gain in each case
_BATCHES = {"graphed": "mini-batches with `at.graphed`", "graphed_compiled": "the same, with the model compiled"}


def _gains(lines: Lines, prefix: str = "") -> list[float]:
    return [line[f"peer_{prefix}ms"] / line[f"{prefix or 'time_'}ms"] for line in lines]


def _vendor(lines: Lines) -> str:
    return f"cuSPARSE {' and '.join(sorted({line['versions']['cusparse'] for line in lines}))}"


def _calls(bench: Lines, energy: Lines) -> Iterator[Row]:
    def row(work: str, lines: Lines, pick: str = "settled") -> Row:
        return work, _vendor(lines), [line["vendor_us"] / line[f"{pick}_us"] for line in lines]

    tiers = grouped((line for line in bench if line["has_values"] and line["all_vendor_us"]), lambda line: line["tier"])
    for op, group in sorted(grouped(tiers["small"], lambda line: line["op"]).items(), reverse=True):
        for dtype, lines in sorted(grouped(group, lambda line: line["dtype"]).items(), reverse=True):
            yield row(f"{OPERATIONS.get(op, op)} in {dtype}", lines)
    yield row("all four, before any probe", tiers["small"], "first")
    yield row("all four, on large graphs", tiers["large"])
    sparse = [line for line in energy if "matrix" in line]
    cases = grouped(sparse, lambda line: (line["matrix"], line["kernel"]))
    joules = [{line["selector"]: line["energy_uj"] for line in group} for group in cases.values()]
    yield (
        "all four, tuned for energy, in joules",
        _vendor(sparse),
        [each["cusparse"] / each["search"] for each in joules],
    )


def _jobs(steps: Lines, batches: Lines, apps: Lines, solves: Lines) -> Iterator[Row]:
    for mode, group in grouped(steps, lambda line: line["mode"]).items():
        work = "a training step on a large graph" if mode == "fastest" else f"a training step, {mode}"
        yield work, "PyG in its fastest mode" if mode == "fastest" else "PyG in the same mode", training.gains(group)
    for mode, work in _BATCHES.items():
        yield work, "eager PyG", _gains([line for line in batches if line["mode"] == mode])
    cg = [line for line in solves if line["solver"] == "cg"]
    for size, group in grouped(cg, lambda line: "small" if line["nnz"] <= SMALL_SYSTEM else "large").items():
        yield f"a CG solve of a {size} system", "CuPy", _gains(group)
    yield "only 20 steps of CG", "CuPy", _gains(cg, "short_")
    yield "PageRank", "CuPy", _gains(apps)


def _messages(lines: Lines) -> Iterator[Row]:
    for mode, group in grouped(lines, lambda line: line["mode"]).items():
        peer = "eager PyG" if mode == "eager" else "PyG in the same mode"
        yield f"other layers on generated kernels, {mode}", peer, training.gains(group)


def _multigrid(lines: Lines) -> Row:
    gains = [line["jacobi_ms"] / line["auto_ms"] for line in lines]
    return 'CG with `M="auto"`, which may move to multigrid', "our CG with Jacobi", gains


def _nests(lines: Lines) -> Row:
    return "PolyBench's loop nests in C, untuned", "PPCG 0.09", nests.gains(lines)


def summary(lines_of: Callable[[str], Lines]) -> str:
    rows = [
        *_calls(*map(lines_of, ("bench", "energy"))),
        *_jobs(*map(lines_of, ("steps", "batches", "apps", "solves"))),
        *_messages(lines_of("messages")),
        _multigrid(lines_of("multigrid")),
        _nests(lines_of("polybench")),
    ]
    return table(
        ["work", "against", "cases", "gain, geometric mean", "worst"],
        ([work, peer, len(gains), gain(mean(gains)), gain(min(gains))] for work, peer, gains in rows),
    )
