"""The Deep Learning Matrix Collection's patterns: a line of sizes, one of row starts and one of columns."""

import io
from typing import IO, Any

import numpy as np
import scipy.sparse

from autotune_lib.matrix.readers.blocks import Idleness
from autotune_lib.matrix.readers.limits import check_claim

_NUMBER_BYTES = 32


def read(file: IO[bytes], most_bytes: int) -> Any:
    with io.TextIOWrapper(file, "utf-8-sig") as text:
        return _pattern(text, most_bytes)


def _pattern(text: IO[str], most_bytes: int) -> Any:
    idleness = Idleness()

    def numbers(count: int) -> np.ndarray:
        """The numbers on the next line that is not blank."""
        limit = _NUMBER_BYTES * count + 1024
        while (line := text.readline(limit)) and not line.strip():
            idleness.note(len(line) + _NUMBER_BYTES, has_data=False)
        if len(line) == limit:
            raise ValueError(f"it has a line that is far too long for the {count:,} numbers that belong there")
        return (
            np.loadtxt([line.replace(",", " ")], "int64", None, ndmin=1) if line.strip(" ,\n") else np.zeros(0, "int64")
        )

    sizes = numbers(3).tolist()
    if len(sizes) != 3:
        raise ValueError("its first line must be `rows, columns, entries`")
    rows, cols, entries = sizes
    check_claim((rows, cols), entries, most_bytes)
    starts, columns = numbers(rows + 1), numbers(entries)
    if (len(starts), len(columns), *starts[-1:].tolist()) != (rows + 1, entries, entries) or numbers(0).size:
        raise ValueError(
            f"it must have a line of {rows + 1:,} row starts up to {entries:,}, and one of that many columns"
        )
    return scipy.sparse.csr_array((np.ones(entries), columns, starts), (rows, cols))
