"""Matrix Market files."""

import codecs
import io
import re
from typing import IO, Any, NamedTuple

import numpy as np
import scipy.io
import scipy.sparse

from autotune_lib.matrix.readers.blocks import MAX_HEAD_LINES, MAX_LINE
from autotune_lib.matrix.readers.limits import check_claim
from autotune_lib.matrix.readers.market_entries import CheckedEntries
from autotune_lib.matrix.readers.symmetry import mirrored

_BANNER = re.compile(rb"\s*%%?matrixmarket", re.IGNORECASE)
# Integers are read as reals, so that a stray 1.5 keeps its half.
_FIELDS = ("real", "double", "integer", "unsigned-integer", "pattern")
_SIGNS = {"general": 0, "symmetric": 1, "hermitian": 1, "skew-symmetric": -1}
_AUXILIARY = re.compile(rb"%+ *name: \S+ : \S+ matrix")  # SuiteSparse's comment in NAME_b.mtx and the like


class NoRealMatrix(ValueError):
    """The file is sound, but holds no real matrix."""


class Header(NamedTuple):
    lines: int
    is_array: bool
    is_pattern: bool
    sign: int  # of the mirrored entries, or 0 if there are none
    shape: tuple[int, int]
    entries: int  # the number that the file lists, before mirroring
    is_auxiliary: bool = False


def has_banner(start: bytes) -> bool:
    return bool(_BANNER.match(start.removeprefix(codecs.BOM_UTF8)))


def read(file: IO[bytes], most_bytes: int) -> Any:
    header = read_header(file)
    check_claim(header.shape, header.entries, most_bytes)
    listed = _listed(file, header)
    if header.is_array and not header.sign:
        return listed.reshape(header.shape[::-1]).T
    if header.is_array:
        cols, rows = np.triu_indices(header.shape[0], int(header.sign < 0))
        listed = scipy.sparse.coo_array((listed, (rows, cols)), header.shape)
        listed.eliminate_zeros()
    return mirrored(listed, header.sign, first_index=1) if header.sign else listed


def _listed(file: IO[bytes], header: Header) -> Any:
    """The entries as listed, as a COO matrix or a vector. SciPy is not told of symmetry, which can crash it."""
    field = "pattern" if header.is_pattern else "real"
    layout, sizes = (
        ("array", (header.entries, 1)) if header.is_array else ("coordinate", (*header.shape, header.entries))
    )
    padding = "%\n" * (header.lines - 2)  # so that SciPy's line numbers are the file's
    text = f"%%MatrixMarket matrix {layout} {field} general\n{padding}{' '.join(map(str, sizes))}\n"
    entries = CheckedEntries(
        text.encode(), file, header.entries, 0 if header.is_array else 2, int(not header.is_pattern)
    )
    try:
        if not header.entries:
            entries.readall()
            return np.zeros(0) if header.is_array else scipy.sparse.coo_array(header.shape)
        listed = scipy.io.mmread(io.BufferedReader(entries, 2**18), spmatrix=False)
        return listed.ravel() if header.is_array else listed
    finally:
        entries.check()


def read_header(file: IO[bytes]) -> Header:
    banner: list[str] = []
    number = size = 0
    is_auxiliary = False
    while line := file.readline(MAX_LINE):
        number, size, line = number + 1, size + len(line), line.removeprefix(codecs.BOM_UTF8).strip()
        if size >= MAX_LINE or number > MAX_HEAD_LINES:
            raise ValueError(f"its header is longer than the limit of {MAX_LINE:,} bytes or {MAX_HEAD_LINES:,} lines")
        if b"\r" in line:
            raise ValueError("its lines end in a bare carriage return: save it with Unix or Windows line ends")
        if line and not banner:
            banner = _banner(line, number)
        elif line and not line.startswith(b"%"):
            return _with_sizes(banner, line, number)._replace(is_auxiliary=is_auxiliary)
        elif _AUXILIARY.fullmatch(line):
            is_auxiliary = True
    raise ValueError("it ends before its sizes" if banner else "it has no banner, such as %%MatrixMarket matrix ...")


def _banner(line: bytes, number: int) -> list[str]:
    """The layout, the field and the symmetry."""
    if b"\0" in line:
        raise ValueError("it is not UTF-8 text")
    if not (start := _BANNER.match(line)):
        raise ValueError(f"line {number} is no banner, such as %%MatrixMarket matrix coordinate real general")
    words = line[start.end() :].decode(errors="replace").lower().split()
    if "complex" in words:
        raise NoRealMatrix("it holds complex numbers, and only real ones are supported")
    if words[:1] == ["vector"]:
        raise NoRealMatrix(f"line {number}, the banner, has 'vector' where it needs matrix")
    choices = (("matrix",), ("coordinate", "array"), _FIELDS, tuple(_SIGNS))
    for place, allowed in enumerate(choices):
        if (word := "".join(words[place : place + 1])) not in allowed:
            raise ValueError(f"line {number}, the banner, has {word[:40]!r} where it needs {' or '.join(allowed)}")
    if words[1:3] == ["array", "pattern"] or _SIGNS.keys() & words[4:]:
        raise ValueError(f"line {number}, the banner, contradicts itself")
    return words[1:4]


def _with_sizes(banner: list[str], line: bytes, number: int) -> Header:
    is_array, sign = banner[0] == "array", _SIGNS[banner[2]]
    names = ("rows", "columns", "entries")[: 3 - is_array]
    if len(fields := line.split()) != len(names) or not all(re.fullmatch(rb"\+?\d{1,30}", each) for each in fields):
        found = line[:40].decode(errors="replace")
        raise ValueError(
            f"line {number} holds {found!r}: it needs whole numbers of {', '.join(names)}, with spaces between"
        )
    rows, cols, *listed = map(int, fields)
    if sign and rows != cols:
        raise ValueError(f"line {number} gives {rows} rows and {cols} columns, but a {banner[2]} matrix is square")
    count = listed[0] if listed else rows * (rows + sign) // 2 if sign else rows * cols
    return Header(number, is_array, banner[1] == "pattern", sign, (rows, cols), count)
