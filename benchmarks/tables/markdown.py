"""What all tables are made with."""

import statistics
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, TypeVar

Line = dict[str, Any]
Lines = Sequence[Line]
Key = TypeVar("Key", bound=Hashable)

OPERATIONS = {"spmv": "SpMV", "spmm": "SpMM", "sddmm": "SDDMM"}
_GENERATED = {
    "stencil-points5-side256": "5 points, 256^2",
    "stencil-points7-side64": "7 points, 64^3",
    "stencil-points7-side160": "7 points, 160^3",
    "stencil-points27-side100": "27 points, 100^3",
    "symmetric-stencil-points7-side150": "7 points, 150^3",
    "symmetric-stencil-points27-side96": "27 points, 96^3",
    "rmat-scale20-edges_per_node16": "R-MAT 20",
    "rmat-scale18-edges_per_node256": "R-MAT 18",
    "uniform-nodes200000-edges800000": "uniform",
    "skewed-nodes233000-edges115000000": "Reddit's size, no communities",
    "skewed-nodes2450000-edges124000000": "products' size, no communities",
}


def table(header: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    names = list(header)
    lines = ("|" + "".join(f" {cell} |" for cell in row) for row in (names, ["---"] * len(names), *rows))
    return "\n".join(line.replace("|  |", "| |").replace("|  |", "| |") for line in lines)


def grouped(lines: Iterable[Line], key: Callable[[Line], Key]) -> dict[Key, list[Line]]:
    groups: dict[Key, list[Line]] = {}
    for line in lines:
        groups.setdefault(key(line), []).append(line)
    return groups


def mean(numbers: Iterable[float]) -> float:
    """The geometric one."""
    return statistics.geometric_mean(numbers)


def rounded(number: float) -> str:
    """To about three digits."""
    return f"{number:,.0f}" if number >= 99.95 else f"{number:.1f}" if number >= 9.995 else f"{number:.2f}"


def gain(number: float) -> str:
    return f"{rounded(number)}x"


def pair(first: float, second: float | None) -> str:
    return " / ".join(rounded(each) for each in (first, second) if each is not None)


def matrix_title(name: str) -> str:
    return _GENERATED.get(name, name)


def case_title(label: str) -> str:
    """The type float32 goes without saying."""
    op, dtype, *rest = label.split(" ", 2)
    return ", ".join([OPERATIONS.get(op, op), *rest, *[dtype] * (dtype != "float32")])


def over_peer(line: Line) -> float:
    return line["peer_ms"] / line["time_ms"]
