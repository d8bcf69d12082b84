"""What the name of a file says about its contents."""

import bz2
import gzip
import lzma
from collections.abc import Callable
from pathlib import PurePath
from typing import Any, NamedTuple

# Each compression format has its opener and the largest compression ratio that is assumed for it.
MOST_GROWTH = 10_000
PACKINGS: dict[str, tuple[Callable[..., Any], int]] = {
    ".gz": (gzip.open, 1100),
    ".bz2": (bz2.open, MOST_GROWTH),
    ".xz": (lzma.open, MOST_GROWTH),
}
ZIP, TAR, MARKET = ".zip", ".tar", ".mtx"
TABLES = (".txt", ".csv", ".tsv")  # which hold much else besides graphs
EDGE_LISTS = (*TABLES, ".edges", ".edgelist", ".el")
SUFFIXES = (MARKET, TAR, ".npz", ".mat", ".smtx", *EDGE_LISTS)
_PACKED_TARS = {".tgz": ".gz", ".tbz": ".bz2", ".tbz2": ".bz2", ".txz": ".xz"}
# Such a file is often named after its type: the kind of its values, its symmetry, and whether it is assembled.
_BOEING_TYPES = [f".{values}{symmetry}{form}" for values in "rcip" for symmetry in "suhzr" for form in "ae"]
_UNREAD_FORMATS = {
    **dict.fromkeys((".rb", ".hb", *_BOEING_TYPES), "Rutherford-Boeing"),
    **dict.fromkeys((".graph", ".metis"), "METIS"),
    **{".gr": "DIMACS", ".gml": "GML", ".graphml": "GraphML", ".gexf": "GEXF", ".net": "Pajek"},
}


class Parts(NamedTuple):
    name: str  # a suffix that means nothing stays in it
    suffix: str  # one of SUFFIXES, or empty
    packing: str


def parts_of(path: PurePath) -> Parts:
    if (last := path.suffix.lower()) in _PACKED_TARS:
        return Parts(path.stem, TAR, _PACKED_TARS[last])
    packing = last if last in (*PACKINGS, ZIP) else ""
    inner = path.with_suffix("") if packing else path
    suffix = inner.suffix.lower()
    return Parts(inner.stem, suffix, packing) if suffix in SUFFIXES else Parts(path.name, "", packing)


def without_packing(path: PurePath) -> PurePath:
    return path.with_suffix("") if path.suffix.lower() in PACKINGS else path


def matrix_name(path: PurePath) -> str:
    return parts_of(path).name


def has_matrix_suffix(path: PurePath) -> bool:
    return bool(parts_of(path).suffix)


def is_archive(path: PurePath) -> bool:
    _, suffix, packing = parts_of(path)
    return suffix == TAR or packing == ZIP


def may_be_an_edge_list(path: PurePath) -> bool:
    _, suffix, packing = parts_of(path)
    return suffix in EDGE_LISTS or packing == ZIP


def is_hidden(name: str) -> bool:
    """Whether the name is a dot file's, or that of the folder in which macOS's zip keeps file attributes."""
    return (name.startswith(".") and name != "..") or name == "__MACOSX"


def unread_format(path: PurePath) -> str:
    """The refusal for a suffix of a format that has no reader, or else nothing."""
    name = _UNREAD_FORMATS.get(without_packing(path).suffix.lower())
    return f"the {name} format is not supported: use its Matrix Market form, or an edge list" if name else ""
