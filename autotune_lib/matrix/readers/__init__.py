"""Reads matrix files, choosing the reader by the file's suffix."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import IO, Any, NamedTuple

import scipy.sparse

from autotune_lib.matrix.construct import from_csr_arrays
from autotune_lib.matrix.csr import Csr
from autotune_lib.matrix.readers import archives, edge_list, matlab, matrix_market, names, recognition, smtx
from autotune_lib.matrix.readers.edge_columns import Columns
from autotune_lib.matrix.readers.limits import check_sides
from autotune_lib.matrix.readers.names import matrix_name
from autotune_lib.matrix.readers.recognition import DAMAGE, Claim, Verdict

__all__ = ["is_matrix_file", "matrix_name", "objections", "read_matrix"]

_START_BYTES = 256


class _Kind(NamedTuple):
    description: str
    read: Callable[[IO[bytes], int], Any]  # takes a file and a bound on its bytes, and returns a SciPy matrix


def _read_npz(file: IO[bytes], most_bytes: int) -> Any:
    try:
        return scipy.sparse.load_npz(file)
    except (KeyError, TypeError, RuntimeError, ValueError) as error:
        raise ValueError(f"save it with scipy.sparse.save_npz ({error})") from None


_MATRIX_MARKET = _Kind("a Matrix Market file", matrix_market.read)
_EDGE_LIST = _Kind("an edge list", edge_list.read)
_KINDS = {
    names.MARKET: _MATRIX_MARKET,
    ".npz": _Kind("a SciPy sparse matrix", _read_npz),
    ".mat": _Kind("a MATLAB file", matlab.read),
    ".smtx": _Kind("a DLMC file", smtx.read),
    **dict.fromkeys(names.EDGE_LISTS, _EDGE_LIST),
}


def objections(files: Iterable[Path], columns: Columns | None = None) -> dict[Path, str]:
    """For each file of a folder, the reason to skip it, or an empty string if it is a matrix to read."""
    verdicts = recognition.with_companions_marked({path: _verdict_on(path, columns) for path in files})
    return {path: verdict.objection for path, verdict in verdicts.items()}


def is_matrix_file(path: Path) -> bool:
    return not _verdict_on(path, None).objection


def _verdict_on(path: Path, columns: Columns | None) -> Verdict:
    if not recognition.is_worth_opening(path):
        return recognition.OTHER_KIND
    try:
        with archives.opened(path, columns, is_a_glance=True) as found:
            verdict = recognition.verdict_on(found.path, found.suffix, found.file, columns)
    except PermissionError as error:
        return Verdict(Claim.NONE, f"it cannot be read: {error.strerror}")
    except archives.NoSingleMatrix as error:
        return Verdict(Claim.NONE, str(error))
    except DAMAGE as error:
        # With a matrix's suffix it is kept, so that its job fails and says what is wrong.
        return Verdict(Claim.NONE, "" if names.has_matrix_suffix(path) else f"it cannot be read: {error}")
    if columns is not None and found.suffix not in ("", *names.EDGE_LISTS):
        return Verdict(verdict.claim, "only an edge list has `columns`")
    if found.is_member:
        return Verdict(verdict.claim, verdict.objection and f"it holds {found.path}, and {verdict.objection}")
    return verdict


def read_matrix(path: Path, as_stored: bool = False, columns: Columns | None = None) -> Csr:
    """Rows are sorted and repeated entries summed, unless `as_stored`."""
    path.stat()  # a missing file stays a FileNotFoundError
    kind = _KINDS.get(names.parts_of(path).suffix, _MATRIX_MARKET)
    what = "an archive" if names.is_archive(path) else kind.description
    try:
        with archives.opened(path, columns) as found:
            member = f", in {found.path}" * found.is_member
            what = f"a matrix{member}"
            kind = _kind_of(found, has_columns=columns is not None)
            what = kind.description + member
            if columns is None:
                return _as_csr(kind.read(found.file, found.most_bytes), as_stored)
            if kind is not _EDGE_LIST:
                raise ValueError("only an edge list has `columns`")
            return _as_csr(edge_list.read(found.file, found.most_bytes, columns), as_stored)
    except DAMAGE as error:
        raise ValueError(f"{path} cannot be read as {what}: {error}") from None


def _kind_of(found: archives.Contents, has_columns: bool) -> _Kind:
    """An unknown suffix is taken for Matrix Market, unless KONECT's first line or `columns` show an edge list."""
    if (kind := _KINDS.get(found.suffix)) and kind is not _EDGE_LIST:
        return kind
    start = found.file.read(_START_BYTES)
    found.file.seek(0)
    if matrix_market.has_banner(start):
        return _MATRIX_MARKET
    if kind or has_columns or edge_list.is_of_konect(start):
        return _EDGE_LIST
    if refusal := names.unread_format(found.path):
        raise ValueError(refusal)
    return _MATRIX_MARKET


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
