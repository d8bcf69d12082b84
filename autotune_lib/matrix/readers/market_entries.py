"""Validates the entries of a Matrix Market file before SciPy's reader sees them.

That reader stops a number at its first foreign character and skips the rest of a line, so it misreads 1,5 and
`1.5 2.5` silently. Each block is therefore checked first. Array operations validate a usual block at a small
part of the cost of reading it, and any other goes through line by line.
"""

import io
import re
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from autotune_lib.matrix.readers.blocks import Idleness, blocks_of

_INDEX = re.compile(rb"\+?(\d+)(?:\.0*)?")
_VALUE = re.compile(rb"[-+]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?|inf(?:inity)?|nan)", re.IGNORECASE)

# A block's outline has no spaces, and of its digits only those that begin a field. In a number, each symbol ranks
# above the last. Those that begin a field have the bit _FIRST.
_FIRST = 128
_LINE_END, _DIGIT, _MINUS, _POINT, _EXPONENT, _SIGN, _FOREIGN = range(7)
_LEFT_OUT = b"0123456789 \t\r"


def _symbols() -> bytes:
    inside = {b"\n": _LINE_END, b".": _POINT, b"eE": _EXPONENT, b"+-": _SIGN}
    first = {b"0123456789": _DIGIT, b"-": _MINUS, b".": _POINT}
    table = {code: symbol for codes, symbol in inside.items() for code in codes}
    table |= {code + _FIRST: symbol + _FIRST for codes, symbol in first.items() for code in codes}
    return bytes(table.get(code, _FOREIGN) for code in range(256))


_SYMBOLS, _INSIDE_FIELDS = _symbols(), bytes(range(1, _FIRST))
_AS_FIELDS = bytes(code >= _FIRST for code in range(256))


def plain_counts(block: bytes, indices: int, values: int) -> tuple[int, int] | None:
    """The block's numbers of entries and lines, or None if it must be checked line by line.

    A block passes if each line is blank or has the expected fields, and SciPy reads every field whole or refuses it.
    """
    if not block.isascii():
        return None
    text = np.frombuffer(block, "uint8")
    is_space, marked = text <= ord(" "), np.empty(len(text), "uint8")
    marked[0] = not is_space[0]
    np.greater(is_space[:-1], is_space[1:], out=marked[1:].view(bool))
    marked *= _FIRST
    marked |= text
    outline = marked.tobytes().translate(_SYMBOLS, _LEFT_OUT)
    if _FOREIGN in outline:
        return None

    fields = outline.translate(_AS_FIELDS, _INSIDE_FIELDS)
    width, lines = indices + values, len(fields) - int(np.count_nonzero(np.frombuffer(fields, "uint8")))
    if fields != (b"\1" * width + b"\0") * lines and not {len(line) for line in fields.split(b"\0")} <= {0, width}:
        return None
    symbols = np.frombuffer(outline, "uint8")
    last, this = symbols[:-1], symbols[1:]
    is_inside = this < _FIRST
    is_out_of_order = is_inside & (this != _LINE_END) & (this <= last & (_FIRST - 1))
    # Only a line's last field may be more than digits, and only if it is a value.
    is_in_place = (last == _DIGIT + _FIRST) | (last == _LINE_END)
    if is_out_of_order.any() or not (is_in_place | is_inside if values else is_in_place).all():
        return None
    if (_EXPONENT in outline or _SIGN in outline) and not _has_whole_exponents(text, is_space, outline):
        return None
    return (len(fields) - lines) // width, lines


def _has_whole_exponents(text: np.ndarray, is_space: np.ndarray, outline: bytes) -> bool:
    """Whether each sign inside a field follows an `e` at once, and each exponent has a digit.

    Only spaces, digits and the symbols of an outline are left, so signs lie below the point and `e` above digits.
    """
    is_exponent, is_below_point = text[:-2] > ord("9"), text[1:-1] < ord(".")
    is_signed = is_exponent & is_below_point
    is_bare = is_exponent & is_space[1:-1] | is_signed & is_space[2:]
    signs = np.count_nonzero(np.frombuffer(outline, "uint8") == _SIGN)
    return np.count_nonzero(is_signed) == signs and not is_bare.any() and text[-2] <= ord("9")


def _rewritten(line: bytes, indices: int, values: int) -> bytes:
    """Rewrites a line in the form that SciPy takes. A comment becomes a blank line."""
    fields = line.split()
    if not fields or fields[0].startswith(b"%"):
        return b""
    if b"\r" in line.strip():
        raise ValueError("ends in a bare carriage return: save it with Unix or Windows line ends")
    if len(fields) != indices + values:
        raise ValueError(f"has {len(fields)} fields, where the banner calls for {indices + values}")
    for place, field in enumerate(fields):
        if not (match := (_INDEX if place < indices else _VALUE).fullmatch(field)):
            wanted = "a row or column is a whole number" if place < indices else "write numbers as 1.5 or 1e3"
            raise ValueError(f"holds {field[:40].decode(errors='replace')!r}: {wanted}")
        fields[place] = match[1] if place < indices else field.removeprefix(b"+")
    return b" ".join(fields)


class CheckedEntries(io.RawIOBase):
    """A header for SciPy, and then the checked rest of `file`. It ends early at a mistake, which `check` raises."""

    def __init__(self, header: bytes, file: IO[bytes], count: int, indices: int, values: int) -> None:
        self._pending, self._blocks = (
            memoryview(header),
            self._checked(file, header.count(b"\n"), count, indices, values),
        )
        self._mistake: Exception | None = None

    @staticmethod
    def _checked(file: IO[bytes], lines: int, count: int, indices: int, values: int) -> Iterator[bytes]:
        seen, idleness = 0, Idleness()
        for block in blocks_of(file, b"\n"):
            size, counts = len(block), plain_counts(block, indices, values)
            if counts is None or seen + counts[0] > count:
                rewritten, entries = [], 0
                for number, line in enumerate(block.split(b"\n")[:-1], lines + 1):
                    try:
                        rewritten.append(_rewritten(line, indices, values) + b"\n")
                    except ValueError as error:
                        raise ValueError(f"line {number} {error}") from None
                    if seen + (entries := entries + (len(rewritten[-1]) > 1)) > count:
                        raise ValueError(f"line {number} is an entry beyond the {count:,} that its sizes call for")
                block, counts = b"".join(rewritten), (entries, len(rewritten))
            idleness.note(size, counts[0] > 0)
            seen, lines = seen + counts[0], lines + counts[1]
            yield block
        if seen < count:
            raise ValueError(
                f"it ends at line {lines}, after {seen:,} of the {count:,} entries that its sizes call for"
            )

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not self._pending:
            try:
                self._pending = memoryview(next(self._blocks, b""))
            except Exception as error:  # raised through SciPy's threads, it could end the process
                self._mistake = error
        count = min(len(buffer), len(self._pending))
        buffer[:count], self._pending = self._pending[:count], self._pending[count:]
        return count

    def check(self) -> None:
        """Raises any stored error and drops it. Its traceback forms an uncollectable cycle through SciPy's reader."""
        mistake, self._mistake = self._mistake, None
        if mistake:
            raise mistake
