"""The tables of the sparse operations against cuSPARSE."""

import statistics
from collections.abc import Iterable

from benchmarks.tables.markdown import (
    Line,
    Lines,
    case_title,
    gain,
    grouped,
    matrix_title,
    mean,
    over_peer,
    pair,
    table,
)

_PICKS = {"settled": "settled_us", "first choice": "first_us", "tuned": "time_us", "deterministic": "untuned_us"}
_ORDER = ("spmv", "spmm", "sddmm", "attention")
_FIXED = {"spmv_dia": "DIA", "spmv_ell": "ELL", "spmv_ellr": "ELL-R"}


def _cases(lines: Iterable[Line], tier: str | None = None) -> dict[str, list[Line]]:
    raced = (line for line in lines if line["all_vendor_us"] and tier in (line["tier"], None))
    in_order = sorted(
        raced, key=lambda e: (not e["has_values"], _ORDER.index(e["op"]), e["width"], e["dtype"] == "float16")
    )
    return grouped(in_order, lambda line: case_title(line["case"]) + ", no values" * (not line["has_values"]))


def small_tier(lines: Lines, tier: str = "small") -> str:
    def cell(group: Lines, field: str) -> str:
        gains = [line["vendor_us"] / line[field] for line in group]
        return f"{gain(mean(gains))} ({statistics.median(gains):.2f}, {min(gains):.2f})"

    rows = ([name, *(cell(group, field) for field in _PICKS.values())] for name, group in _cases(lines, tier).items())
    return table(["", *_PICKS], rows)


def held_out(lines: Lines) -> str:
    return small_tier(lines, "held_out")


def symmetric_tier(lines: Lines) -> str:
    own = [line for line in lines if line["tier"] == "symmetric"]
    gains = [[line["vendor_us"] / line[field] for field in _PICKS.values()] for line in own]
    rows = [
        [matrix_title(line["matrix"]), f"{line['nnz']:,}", *map(gain, each)]
        for line, each in zip(own, gains, strict=True)
    ]
    return table(
        ["matrix", "entries", *_PICKS], [*rows, ["mean", "", *(gain(mean(each)) for each in zip(*gains, strict=True))]]
    )


def symmetric_solves(lines: Lines) -> str:
    gains = list(map(over_peer, lines))
    rows = [
        [matrix_title(line["matrix"]), line["steps"], pair(line["time_ms"], line["peer_ms"]), gain(each)]
        for line, each in zip(lines, gains, strict=True)
    ]
    return table(
        ["matrix", "steps", "milliseconds, ours / CuPy's", "gain"], [*rows, ["mean", "", "", gain(mean(gains))]]
    )


def large_tier(lines: Lines) -> str:
    def cell(line: Line) -> str:
        settled, first, tuned = (line["vendor_us"] / line[field] for field in list(_PICKS.values())[:3])
        return f"**{gain(settled)}** ({first:.2f}, {tuned:.2f})"

    cases = _cases(lines, "large")
    graphs = [matrix_title(line["matrix"]) for line in next(iter(cases.values()), [])]
    return table(["", *graphs], ([name, *map(cell, group)] for name, group in cases.items()))


def reordered(lines: Lines) -> str:
    fields = ("settled_us", "vendor_us", "vendor_reordered_us")
    ordered = [line for group in _cases(lines, "large").values() for line in group if line["matrix"].endswith("-like")]
    rows = (
        [
            matrix_title(name),
            case_title(line["case"]),
            *(f"{line[field] / 1e3:.2f}" if field in line else "" for field in fields),
        ]
        for name, group in grouped(ordered, lambda line: line["matrix"]).items()
        for line in group
    )
    return table(["graph", "case", "ours", "cuSPARSE", "cuSPARSE in our order"], rows)


def against_tuning(lines: Lines) -> str:
    raced = [line for group in _cases(lines).values() for line in group if line["has_values"]]
    rows = []
    for name, field in _PICKS.items():
        if raced and field != "time_us":
            losses = [line[field] / line["time_us"] for line in raced]
            least = min(line["vendor_us"] / line[field] for line in raced)
            rows.append([name, f"{mean(losses):.2f}", f"{max(losses):.2f}", gain(least)])
    return table(["", "time over the tuned one's, geometric mean", "worst", "least speed-up over cuSPARSE"], rows)


def fixed_formats(lines: Lines) -> str:
    rows = (
        [
            matrix_title(line["matrix"]),
            *(pair(line["fixed_us"][k], line["tuned_us"][k]) if k in line["fixed_us"] else "" for k in _FIXED),
        ]
        for line in lines
        if line["has_values"] and line["tier"] == "small" and line.get("fixed_us")
    )
    return table(["matrix", *_FIXED.values()], rows)


def host_cost(lines: Lines) -> str:
    libraries, rows = dict.fromkeys(line["arrays"] for line in lines), []
    for call, group in grouped(lines, lambda line: line["call"]).items():
        times = {line["arrays"]: f"{line['host_us']:.1f}" for line in group}
        rows.append([call, *(times.get(each, "") for each in libraries)])
    return table(["call", *(each.replace("cupy", "CuPy") for each in libraries)], rows)
