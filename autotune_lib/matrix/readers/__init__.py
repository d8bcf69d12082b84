"""Matrix files, by the ends of their names."""

import bz2
import csv
import gzip
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import IO, Any, NamedTuple

import scipy.sparse

from autotune_lib.matrix.construct import from_csr_arrays
from autotune_lib.matrix.csr import Csr
from autotune_lib.matrix.readers import edge_list, matlab, matrix_market, smtx
from autotune_lib.matrix.readers.edge_columns import Columns
from autotune_lib.matrix.readers.limits import check_sides

# Each with the most by which it is taken to shrink a matrix.
_PACKINGS: dict[str, tuple[Callable[..., Any], int]] = {
    ".gz": (gzip.open, 1100),
    ".bz2": (bz2.open, 10_000),
    ".xz": (lzma.open, 10_000),
    "": (open, 1),
}
_ZIP = ".zip"
_DAMAGE = (
    *(ValueError, OverflowError, EOFError, OSError, MemoryError, csv.Error),
    *(zlib.error, lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile),
)


class _Kind(NamedTuple):
    description: str
    read: Callable[[IO[bytes], int], Any]  # of a file and the most bytes that it can hold. Returns a SciPy matrix


def _read_npz(file: IO[bytes], most_bytes: int) -> Any:
    try:
        return scipy.sparse.load_npz(file)
    except (KeyError, TypeError, RuntimeError, ValueError) as error:
        raise ValueError(f"save it with scipy.sparse.save_npz ({error})") from None


_MATRIX_MARKET = _Kind("a Matrix Market file", matrix_market.read)
_EDGE_LIST = _Kind("an edge list", edge_list.read)
_KINDS = {
    ".mtx": _MATRIX_MARKET,
    ".tar": _Kind("a SuiteSparse archive", matrix_market.read_archive),
    ".npz": _Kind("a SciPy sparse matrix", _read_npz),
    ".mat": _Kind("a MATLAB file", matlab.read),
    ".smtx": _Kind("a DLMC file", smtx.read),
    **dict.fromkeys((".txt", ".csv", ".tsv", ".edges", ".edgelist", ".el"), _EDGE_LIST),
}
SUFFIXES = tuple(_KINDS)


def _parts(path: PurePath) -> tuple[str, str, str]:
    """The name, the suffix of its kind and that of its packing. A suffix that means nothing stays in the name."""
    packing = path.suffix.lower() if path.suffix.lower() in (*_PACKINGS, _ZIP) else ""
    inner = path.with_suffix("") if packing else path
    return (inner.stem, inner.suffix.lower(), packing) if inner.suffix.lower() in _KINDS else (path.name, "", packing)


@contextmanager
def _opened(path: Path) -> Iterator[tuple[IO[bytes], str, int]]:
    """The unpacked file, the suffix of its kind, and the most bytes that it can hold."""
    _, suffix, packing = _parts(path)
    if packing != _ZIP:
        opener, growth = _PACKINGS[packing]
        with opener(path, "rb") as file:
            yield file, suffix, path.stat().st_size * growth
        return
    try:
        with zipfile.ZipFile(path) as archive:
            members = [
                each
                for each in archive.infolist()
                if each.filename[-1:] != "/" and PurePath(each.filename).name[:1] != "."
            ]
            if len(members) != 1:
                raise ValueError(
                    f"it must hold one file, and has {', '.join(m.filename for m in members[:5]) or 'none'}"
                )
            with archive.open(members[0].filename) as file:
                most_bytes = min(members[0].file_size, path.stat().st_size * _PACKINGS[".xz"][1])
                yield file, _parts(PurePath(members[0].filename))[1] or suffix, most_bytes
    except RuntimeError as error:  # it is encrypted, or packed in an unknown way
        raise ValueError(str(error)) from None


def matrix_name(path: Path) -> str:
    return _parts(path)[0]


def has_matrix_suffix(path: Path) -> bool:
    return bool(_parts(path)[1])


def may_be_an_edge_list(path: Path) -> bool:
    _, suffix, packing = _parts(path)
    return _KINDS.get(suffix) is _EDGE_LIST or packing == _ZIP


def is_matrix_file(path: Path) -> bool:
    """For searching a folder, in which most text files are notes and tables."""
    _, suffix, packing = _parts(path)
    if not (suffix or packing == _ZIP) or path.name.startswith(".") or not path.is_file():
        return False
    if suffix and _KINDS[suffix] is not _EDGE_LIST:
        return True
    try:
        with _opened(path) as (file, inner, _):
            if _KINDS.get(inner) is not _EDGE_LIST:
                return bool(inner)
            return matrix_market.has_banner(file) or edge_list.has_an_edge(file)
    except _DAMAGE:
        return bool(suffix)  # so that its job says what is wrong


def read_matrix(path: Path, as_stored: bool = False, columns: Columns | None = None) -> Csr:
    """Rows are sorted and repeated entries summed, unless `as_stored`.

    An unknown kind is taken for Matrix Market, or with `columns` for an edge list.
    """
    path.stat()  # a missing file stays a FileNotFoundError
    usual = _MATRIX_MARKET if columns is None else _EDGE_LIST
    kind = _KINDS.get(_parts(path)[1], usual)
    try:
        with _opened(path) as (file, suffix, most_bytes):
            if (kind := _KINDS.get(suffix, usual)) is _EDGE_LIST and matrix_market.has_banner(file):
                kind = _MATRIX_MARKET
            if columns is None:
                return _as_csr(kind.read(file, most_bytes), as_stored)
            if kind is not _EDGE_LIST:
                raise ValueError("only an edge list has `columns`")
            return _as_csr(edge_list.read(file, most_bytes, columns), as_stored)
    except _DAMAGE as error:
        raise ValueError(f"{path} cannot be read as {kind.description}: {error}") from None


def _as_csr(matrix: Any, as_stored: bool) -> Csr:
    if matrix.dtype.kind == "c":
        raise ValueError("it holds complex numbers, and only real ones are supported")
    if matrix.ndim != 2 or matrix.dtype.kind not in "biuf":
        raise ValueError("it holds no two-dimensional matrix of numbers")
    if scipy.sparse.issparse(matrix):
        check_sides(matrix.shape, matrix.nnz)
        if matrix.format in ("csr", "csc", "bsr"):
            matrix.check_format(full_check=True)  # converting it would follow a bad index
    rows = scipy.sparse.csr_array(matrix if matrix.dtype.kind == "f" or as_stored else matrix.astype("float64"))
    if not as_stored:
        rows.sum_duplicates()
    return from_csr_arrays(rows.indptr, rows.indices, rows.data, rows.shape, copy=False)
