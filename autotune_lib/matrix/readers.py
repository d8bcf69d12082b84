"""Matrix files."""

import zlib
from pathlib import Path

import scipy.io
import scipy.sparse

from autotune_lib.matrix.construct import checked_shape, from_csr_arrays
from autotune_lib.matrix.csr import MAX_SIZE, Csr

SUFFIXES = (".mtx", ".mtx.gz", ".mtx.bz2")


def is_matrix_file(path: Path) -> bool:
    return path.name.lower().endswith(SUFFIXES) and not path.name.startswith(".") and path.is_file()


def matrix_name(path: Path) -> str:
    return next((path.name[: -len(end)] for end in SUFFIXES if path.name.lower().endswith(end)), path.name)


def read_matrix(path: Path) -> Csr:
    """Reads Matrix Market, plain or compressed. Repeated entries are summed."""
    path.open("rb").close()  # a missing or forbidden file is reported as that, not as a bad header
    try:
        rows, cols, entries, _, field, _ = scipy.io.mminfo(path)
        checked_shape((rows, cols))
        if entries > MAX_SIZE:
            raise ValueError(f"its header claims {entries:,} entries, and the limit is {MAX_SIZE:,}")
        if field == "complex":
            raise ValueError("it holds complex numbers, and only real ones are supported")
        matrix = scipy.sparse.csr_array(scipy.io.mmread(path))
    except (ValueError, OverflowError, EOFError, OSError, MemoryError, zlib.error) as error:
        raise ValueError(f"{path} cannot be read as a Matrix Market file: {error}") from None
    return from_csr_arrays(matrix.indptr, matrix.indices, matrix.data, matrix.shape)
