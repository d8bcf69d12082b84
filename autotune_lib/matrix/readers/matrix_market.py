"""Matrix Market files, alone or in SuiteSparse's archives."""

import codecs
import io
import re
import tarfile
from pathlib import PurePosixPath
from typing import IO, Any

import scipy.io

from autotune_lib.matrix.readers.limits import check_claim

_MAX_HEADER_BYTES = 2**22
_IN_NUMBERS = b"0123456789+-.eE \t\r\ninfatyINFATY"
_BANNER = re.compile(rb"\s*%%?matrixmarket", re.IGNORECASE)


def has_banner(file: IO[bytes]) -> bool:
    start = file.read(256).removeprefix(codecs.BOM_UTF8)
    file.seek(0)
    return bool(_BANNER.match(start))


def read(file: IO[bytes], most_bytes: int) -> Any:
    header = _header(file)
    rows, cols, entries, layout, field, _ = scipy.io.mminfo(io.BytesIO(header))
    if field == "complex":
        raise ValueError("it holds complex numbers, and only real ones are supported")
    check_claim((rows, cols), entries, most_bytes * (2 if layout == "array" else 1))
    return scipy.io.mmread(io.BufferedReader(_Entries(header, file), 2**20), spmatrix=False)


def read_archive(file: IO[bytes], most_bytes: int) -> Any:
    """NAME/NAME.mtx, which right-hand sides and coordinates may lie beside, or else the only .mtx file."""
    with tarfile.open(fileobj=file) as archive:
        members = []
        for member in archive:
            path = PurePosixPath(member.name)
            if member.isfile() and path.suffix.lower() == ".mtx" and not path.name.startswith("."):
                members.append(member)
                if path.stem == path.parent.name:
                    members = [member]
                    break
        if len(members) != 1:
            found = ", ".join(member.name for member in members[:5]) or "no .mtx file"
            raise ValueError(f"it needs NAME/NAME.mtx or one .mtx file, and has {found}")
        return read(archive.extractfile(members[0]) or io.BytesIO(), min(members[0].size, most_bytes))


def _header(file: IO[bytes]) -> bytes:
    """The lines up to the sizes, without blank ones. Integers are read as reals, so that a stray 1.5 keeps its half."""
    header, seen = bytearray(), 0
    while seen < _MAX_HEADER_BYTES and (line := file.readline(_MAX_HEADER_BYTES)):
        seen, line = seen + len(line), line.removeprefix(codecs.BOM_UTF8).strip()
        if b"\r" in line:
            raise ValueError("its lines end in a bare carriage return: save it with Unix or Windows line ends")
        if not header:
            if b"\0" in line:
                raise ValueError("it is not UTF-8 text")
            line = re.sub(rb"(?i)(?<=\s)integer\b", b"real", _BANNER.sub(b"%%MatrixMarket", line))
        header += line + b"\n" if line else b""
        if line and not line.startswith(b"%"):
            if header.startswith(b"%"):  # else SciPy says that the banner is missing
                _check_numbers(line)
            break
    return bytes(header)


def _check_numbers(text: bytes) -> None:
    if foreign := text.translate(None, _IN_NUMBERS):
        raise ValueError(f"its entries hold {chr(foreign[0])!r}: write numbers as 1.5 or 1e3, with spaces between")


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
        _check_numbers(chunk)
        buffer[: len(chunk)] = chunk
        return len(chunk)
