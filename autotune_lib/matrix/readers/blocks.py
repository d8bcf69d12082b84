"""A text file in blocks of whole lines, so that no line can take much memory."""

from collections.abc import Iterator
from typing import IO, AnyStr

MAX_LINE, MAX_HEAD_LINES = 2**22, 2**16
_MAX_IDLE = 2**20
_BLOCK = 2**17  # several passes over one of these stay in the processor's cache


class PastLimit(ValueError):
    pass


def blocks_of(file: IO[AnyStr], line_end: AnyStr) -> Iterator[AnyStr]:
    """Yields blocks of whole lines. Each ends in `line_end`, even if the file does not."""
    while block := file.read(_BLOCK):
        if not block.endswith(line_end):
            if len(rest := file.readline(MAX_LINE)) == MAX_LINE:
                raise PastLimit(f"it has a line that is longer than the limit of {MAX_LINE:,} characters")
            block += rest if rest.endswith(line_end) else rest + line_end
        yield block


class Idleness:
    """Refuses a file with a very long run of lines without data. A small compressed file can hold gigabytes of them."""

    def __init__(self) -> None:
        self._size = 0

    def note(self, size: int, has_data: bool) -> None:
        self._size = 0 if has_data else self._size + size
        if self._size > _MAX_IDLE:
            raise PastLimit(
                f"it has more than the limit of {_MAX_IDLE:,} characters of comments or blank lines in a row"
            )
