"""Matrix files."""

import bz2
import codecs
import gzip
import io
import re
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import scipy.io
import scipy.sparse

from autotune_lib.matrix.construct import checked_shape, from_csr_arrays
from autotune_lib.matrix.csr import MAX_SIZE, Csr

SUFFIXES = (".mtx", ".mtx.gz", ".mtx.bz2")

_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open}
_MAX_HEADER_BYTES = 2**22
_IN_NUMBERS = b"0123456789+-.eE \t\r\ninfatyINFATY"


def is_matrix_file(path: Path) -> bool:
    return path.name.lower().endswith(SUFFIXES) and not path.name.startswith(".") and path.is_file()


def matrix_name(path: Path) -> str:
    return next((path.name[: -len(end)] for end in SUFFIXES if path.name.lower().endswith(end)), path.name)


def read_matrix(path: Path) -> Csr:
    """Reads Matrix Market, plain or compressed. Repeated entries are summed."""
    with _OPENERS.get(path.suffix.lower(), open)(path, "rb") as file:
        try:
            header = _header(file)
            rows, cols, entries, _, field, _ = scipy.io.mminfo(io.BytesIO(header))
            checked_shape((rows, cols))
            if entries > MAX_SIZE:
                raise ValueError(f"its header claims {entries:,} entries, and the limit is {MAX_SIZE:,}")
            if field == "complex":
                raise ValueError("it holds complex numbers, and only real ones are supported")
            stream = io.BufferedReader(_Entries(header, file), 2**20)
            matrix = scipy.sparse.csr_array(scipy.io.mmread(stream, spmatrix=False))
        except (ValueError, OverflowError, EOFError, OSError, MemoryError, zlib.error) as error:
            raise ValueError(f"{path} cannot be read as a Matrix Market file: {error}") from None
    return from_csr_arrays(matrix.indptr, matrix.indices, matrix.data, matrix.shape)


def _header(file: IO[bytes]) -> bytes:
    """The lines up to the sizes. Integers are read as reals, so that a stray 1.5 keeps its half."""
    banner = file.readline(_MAX_HEADER_BYTES).removeprefix(codecs.BOM_UTF8)
    if b"\r" in banner.rstrip():
        raise ValueError("its lines end in a bare carriage return: save it with Unix or Windows line ends")
    header = bytearray(re.sub(rb"(?i)(?<=\s)integer\b", b"real", banner))
    while len(header) < _MAX_HEADER_BYTES and (line := file.readline(_MAX_HEADER_BYTES)):
        header += line
        if line.strip() and not line.lstrip().startswith(b"%"):
            break
    return bytes(header)


class _Entries(io.RawIOBase):
    """The file as SciPy's reader can be trusted with.

    That reader stops a number at the first foreign character, so 1,5 and 1D3 would become 1, and it crashes on a
    last line that ends in a space.
    """

    def __init__(self, header: bytes, file: IO[bytes]) -> None:
        self._header, self._file, self._end = io.BytesIO(header), file, io.BytesIO(b"\n")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if count := self._header.readinto(buffer):
            return count
        chunk = self._file.read(len(buffer)) or self._end.read()
        if foreign := chunk.translate(None, _IN_NUMBERS):
            raise ValueError(f"its entries hold {chr(foreign[0])!r}: write numbers as 1.5 or 1e3, with spaces between")
        buffer[: len(chunk)] = chunk
        return len(chunk)
