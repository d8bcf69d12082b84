"""Matrix files, by the ends of their names."""

import bz2
import gzip
import tarfile
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, NamedTuple

import scipy.sparse

from autotune_lib.matrix.construct import from_csr_arrays
from autotune_lib.matrix.csr import Csr
from autotune_lib.matrix.readers import edge_list, matrix_market, saved, smtx
from autotune_lib.matrix.readers.limits import check_sides

# Each with the most by which it is taken to shrink a matrix.
_PACKINGS: dict[str, tuple[Callable[..., Any], int]] = {
    ".gz": (gzip.open, 1100),
    ".bz2": (bz2.open, 10_000),
    "": (open, 1),
}
_DAMAGE = (ValueError, OverflowError, EOFError, OSError, MemoryError, zlib.error, tarfile.TarError, zipfile.BadZipFile)


class _Kind(NamedTuple):
    description: str
    read: Callable[[IO[bytes], int], Any]  # of a file and the most bytes that it can hold. Returns a SciPy matrix


_MATRIX_MARKET = _Kind("a Matrix Market file", matrix_market.read)
_EDGE_LIST = _Kind("an edge list", edge_list.read)
_KINDS = {
    ".mtx": _MATRIX_MARKET,
    ".tar": _Kind("a SuiteSparse archive", matrix_market.read_archive),
    ".npz": _Kind("a SciPy sparse matrix", saved.read_npz),
    ".mat": _Kind("a MATLAB file", saved.read_mat),
    ".smtx": _Kind("a DLMC file", smtx.read),
    **dict.fromkeys((".txt", ".csv", ".tsv", ".edges", ".edgelist", ".el"), _EDGE_LIST),
}
SUFFIXES = tuple(_KINDS)


def _parts(path: Path) -> tuple[str, str, str]:
    """The name, the suffix of its kind and that of its packing. A suffix that means nothing stays in the name."""
    packing = path.suffix.lower() if path.suffix.lower() in _PACKINGS else ""
    inner = path.with_suffix("") if packing else path
    return (inner.stem, inner.suffix.lower(), packing) if inner.suffix.lower() in _KINDS else (path.name, "", packing)


def matrix_name(path: Path) -> str:
    return _parts(path)[0]


def has_matrix_suffix(path: Path) -> bool:
    return bool(_parts(path)[1])


def is_matrix_file(path: Path) -> bool:
    """For searching a folder, in which most text files are notes and tables."""
    _, suffix, packing = _parts(path)
    if not suffix or path.name.startswith(".") or not path.is_file():
        return False
    if _KINDS[suffix] is not _EDGE_LIST:
        return True
    try:
        with _PACKINGS[packing][0](path, "rb") as file:
            return matrix_market.has_banner(file) or edge_list.has_an_edge(file)
    except _DAMAGE:
        return True  # so that its job says what is wrong


def read_matrix(path: Path, as_stored: bool = False) -> Csr:
    """Rows are sorted and repeated entries summed, unless `as_stored`. An unknown kind is taken for Matrix Market."""
    _, suffix, packing = _parts(path)
    kind, (opener, growth) = _KINDS.get(suffix, _MATRIX_MARKET), _PACKINGS[packing]
    with opener(path, "rb") as file:
        try:
            if kind is _EDGE_LIST and matrix_market.has_banner(file):
                kind = _MATRIX_MARKET
            return _as_csr(kind.read(file, path.stat().st_size * growth), as_stored)
        except _DAMAGE as error:
            raise ValueError(f"{path} cannot be read as {kind.description}: {error}") from None


def _as_csr(matrix: Any, as_stored: bool) -> Csr:
    if matrix.dtype.kind == "c":
        raise ValueError("it holds complex numbers, and only real ones are supported")
    if scipy.sparse.issparse(matrix):
        check_sides(matrix.shape, matrix.nnz)
        if matrix.format in ("csr", "csc", "bsr"):
            matrix.check_format(full_check=True)  # converting it would follow a bad index
    rows = scipy.sparse.csr_array(matrix if matrix.dtype.kind == "f" or as_stored else matrix.astype("float64"))
    if not as_stored:
        rows.sum_duplicates()
    return from_csr_arrays(rows.indptr, rows.indices, rows.data, rows.shape)
