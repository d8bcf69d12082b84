"""Tells the matrices of a folder or an archive from what lies beside them, by their names and their first bytes."""

import csv
import io
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Mapping
from enum import IntEnum
from pathlib import PurePath
from typing import IO, NamedTuple, TypeVar

from autotune_lib.matrix.readers import edge_columns, edge_list, matlab, matrix_market, names
from autotune_lib.matrix.readers.edge_columns import Columns

# What the readers and the libraries under them raise for a bad file.
DAMAGE = (
    *(ValueError, OverflowError, EOFError, OSError, MemoryError, csv.Error),
    *(zlib.error, lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile),
)
_HEAD_BYTES = 2**16
_MAY_HAVE_A_BANNER = ("", ".mm", ".dat")
_EDGE_WORDS = {"edge", "edges", "edgelist"}
_NOTE_WORDS = {"readme", "license", "licence", "copying", "citation", "notes", "manifest"}
_RECORD_WORDS = {"log", "logs", "history", "results", "summary", "stats", "metrics", "times", "timing", "timings"}
_NODE_DATA_WORDS = {"label", "labels", "features", "nodes", "coord", "coords", "coordinates", "sizes", "cmty"}
_OPERAND_WORDS = {"b", "x", "rhs", "coord"}

File = TypeVar("File", bound=PurePath)


class Claim(IntEnum):
    """How plainly a file says that it is a matrix. Of an archive's files, the one with the strongest claim is read."""

    PART_OF_ANOTHER = -1
    NONE = 0
    TABLE = 1
    UNREAD_FORMAT = 2
    MATRIX = 3


class Verdict(NamedTuple):
    claim: Claim
    objection: str = ""  # why a search passes it over
    header: matrix_market.Header | None = None


OTHER_KIND = Verdict(Claim.NONE, "no matrix format has this suffix")


def is_note(path: PurePath) -> bool:
    return bool(edge_columns.words_of(path.name) & _NOTE_WORDS)


def is_worth_opening(path: PurePath) -> bool:
    """Whether the file's name allows it to be a matrix. KONECT calls its files out.NAME."""
    has_no_format = names.without_packing(path).suffix.lower() in _MAY_HAVE_A_BANNER or path.name.startswith("out.")
    return has_no_format or names.has_matrix_suffix(path) or names.is_archive(path) or bool(names.unread_format(path))


def verdict_on(path: PurePath, suffix: str, file: IO[bytes], columns: Columns | None) -> Verdict:
    """Judges an unpacked file. A damaged matrix gets no objection, so that reading it reports what is wrong."""
    if suffix in (".npz", ".mat"):
        objection = _npz_objection(file) if suffix == ".npz" else matlab.objection(file)
        return Verdict(Claim.NONE if objection else Claim.MATRIX, objection)
    head = file.read(_HEAD_BYTES)
    if suffix == names.MARKET or matrix_market.has_banner(head):
        return _of_market(head)
    if suffix == ".smtx":
        return Verdict(Claim.MATRIX)
    if suffix in names.EDGE_LISTS or edge_list.is_of_konect(head):
        return _of_table(path, suffix, head if len(head) < _HEAD_BYTES else head[: head.rfind(b"\n") + 1], columns)
    return Verdict(Claim.UNREAD_FORMAT, refusal) if (refusal := names.unread_format(path)) else OTHER_KIND


def _npz_objection(file: IO[bytes]) -> str:
    try:
        with zipfile.ZipFile(file) as arrays:
            return "" if "format.npy" in arrays.namelist() else "it was not saved by scipy.sparse.save_npz"
    except zipfile.BadZipFile:
        return ""


def _of_market(head: bytes) -> Verdict:
    try:
        header = matrix_market.read_header(io.BytesIO(head))
    except matrix_market.NoRealMatrix as error:
        return Verdict(Claim.MATRIX, str(error))
    except ValueError:
        return Verdict(Claim.MATRIX)
    if min(header.shape) == 1 < max(header.shape):
        return Verdict(Claim.NONE, "it is a vector", header)
    if header.is_auxiliary:
        return Verdict(Claim.NONE, "its header says that it belongs to another matrix", header)
    return Verdict(Claim.MATRIX, "" if header.entries else "it has no entries", header)


def _of_table(path: PurePath, suffix: str, head: bytes, columns: Columns | None) -> Verdict:
    """Judges a text table. Most are not graphs, so one that does not say it is must show no sign of other contents."""
    layout, table, fault = edge_list.try_start(head, columns)
    if suffix not in names.TABLES or (layout and layout.says_it_has_edges):
        is_damaged = layout and not isinstance(fault, edge_columns.Unclear)
        return Verdict(Claim.MATRIX, str(fault) if fault and not is_damaged else "")
    if not layout:
        return Verdict(Claim.NONE, str(fault))
    if (words := edge_columns.words_of(path.name)) & _EDGE_WORDS and not words & _NODE_DATA_WORDS:
        return Verdict(Claim.MATRIX, str(fault or ""))
    if fault:
        return Verdict(Claim.NONE, str(fault))
    if words & (_NOTE_WORDS | _RECORD_WORDS | _NODE_DATA_WORDS):
        return Verdict(Claim.NONE, "its name is not that of an edge list")
    if columns is None and layout.names and not edge_columns.may_name_nodes(layout.names):
        return Verdict(Claim.NONE, f"its header names no nodes. {layout.description}")
    has_only_nodes = table[1].max() <= table[0].max()  # as a list of each node's parent has
    if columns is None and not (layout.names or has_only_nodes) and edge_columns.numbers_the_lines(table):
        return Verdict(Claim.NONE, "its first column may only number the lines")
    return Verdict(Claim.TABLE)


def with_companions_marked(verdicts: Mapping[File, Verdict]) -> dict[File, Verdict]:
    """Marks the NAME_PART files that SuiteSparse puts beside NAME.mtx: right-hand sides, coordinates and names."""
    stems = {path: names.without_packing(path).with_suffix("") for path in verdicts}
    mains = {stems[path]: path for path, verdict in verdicts.items() if verdict.claim >= Claim.UNREAD_FORMAT}
    marked = dict(verdicts)
    for path, stem in stems.items():
        for cut in (place for place, letter in enumerate(stem.name) if letter == "_" and place):
            main = mains.get(stem.parent / stem.name[:cut])
            if main and _accompanies(main, stem.name[cut + 1 :], verdicts[path]):
                marked[path] = Verdict(Claim.PART_OF_ANOTHER, f"it belongs to {main.name}")
            elif not main and stem.name[:cut] == stem.parent.name and _is_operand(stem.name[cut + 1 :], verdicts[path]):
                marked[path] = Verdict(Claim.PART_OF_ANOTHER, f"it belongs to the matrix {stem.parent.name}")
    return marked


def _accompanies(main: PurePath, part: str, verdict: Verdict) -> bool:
    """Whether a file belongs to `main`. Its name cannot decide: ted_B and ted_B_unscaled are both matrices."""
    if not (header := verdict.header):
        return verdict.claim == Claim.TABLE and main.parent.name == names.without_packing(main).stem
    return header.is_array or _is_operand(part, verdict) or bool(names.unread_format(main))


def _is_operand(part: str, verdict: Verdict) -> bool:
    header = verdict.header
    return bool(header and (header.is_auxiliary or (part.lower() in _OPERAND_WORDS and len(set(header.shape)) == 2)))
