"""The Deep Learning Matrix Collection's patterns: a line of sizes, one of row starts and one of columns."""

import io
from typing import IO, Any

import numpy as np
import scipy.sparse

from autotune_lib.matrix.readers.limits import check_claim


def read(file: IO[bytes], most_bytes: int) -> Any:
    lines = filter(str.strip, io.TextIOWrapper(file, "utf-8-sig"))

    def numbers() -> np.ndarray:
        line = next(lines, None)
        return np.loadtxt([line.replace(",", " ")], "int64", ndmin=1) if line else np.zeros(0, "int64")

    sizes = numbers().tolist()
    if len(sizes) != 3:
        raise ValueError("its first line must be `rows, columns, entries`")
    rows, cols, entries = sizes
    check_claim((rows, cols), entries, most_bytes)
    starts, columns = numbers(), numbers()
    if (len(starts), len(columns), *starts[-1:].tolist()) != (rows + 1, entries, entries) or next(lines, None):
        raise ValueError(
            f"it must have a line of {rows + 1:,} row starts up to {entries:,}, and one of that many columns"
        )
    return scipy.sparse.csr_array((np.ones(entries), columns, starts), (rows, cols))
