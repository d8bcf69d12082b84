"""What every format builder returns."""

from collections.abc import Callable
from dataclasses import dataclass, field

from autotune_lib.matrix.csr import Array, Csr

MAX_PADDING = 3
WARP = 32


class Unsuitable(Exception):
    """The matrix should not, or cannot, be stored in this format."""


@dataclass(frozen=True)
class Stored:
    """A matrix in some format. Specs refer to these by name."""

    arrays: dict[str, Array]
    sizes: dict[str, int]  # passed to kernels as 32-bit integers
    workspace_bytes: dict[str, int] = field(default_factory=dict)  # zeroed once for each stream
    reorder_us: float = 0.0  # what clustering its rows took


@dataclass(frozen=True)
class Format:
    build: Callable[..., Stored]  # (matrix, dtype, **settings)
    settings: tuple[str, ...]
    sizes: tuple[str, ...]
    buffers: tuple[str, ...]  # those that `build` does not return are the matrix's own
    holds_values: bool = False  # if not, it serves every matrix of that structure


def check_padding(name: str, slots: int, matrix: Csr) -> None:
    if slots > MAX_PADDING * matrix.nnz:
        raise Unsuitable(f"{name} would store {slots:,} slots for {matrix.nnz:,} entries, more than {MAX_PADDING}x")


def whole_warps(count: int) -> int:
    return -(-count // WARP) * WARP


def scattered_values(matrix: Csr, dtype: str, positions: Array, slots: int) -> Array:
    """The values at their positions among zeros. A matrix without values stores none."""
    if matrix.values is None:
        return matrix.xp.zeros(0, dtype)
    values = matrix.xp.zeros(slots, dtype)
    values[positions] = matrix.values_as(dtype)
    return values


def split_row_workspace(pieces: int) -> dict[str, int]:
    """The buffers of split_rows.cuh."""
    return {"tickets": 4 * pieces, "slots": 8 * pieces}
