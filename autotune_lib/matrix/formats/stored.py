"""What every format builder returns."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from autotune_lib.matrix.csr import Array, Csr

MAX_PADDING = 3
WARP = 32


class Unsuitable(Exception):
    """The matrix should not, or cannot, be stored in this format."""


class CommunityOrder(NamedTuple):
    order: Array  # the rows, community after community
    windows: Array  # for each row, a number that rises along the order. Rows with equal numbers may be swapped


@dataclass(frozen=True)
class Stored:
    """A matrix in some format. Specs refer to these by name."""

    arrays: dict[str, Array]
    sizes: dict[str, int]  # passed to kernels as 32-bit integers
    workspace_bytes: dict[str, int] = field(default_factory=dict)  # zeroed once for each stream
    reorder_us: float = 0.0  # the time spent finding the row order
    slot_count: int = 0  # the length of the values buffer with its padding, if `arrays` has `places`


@dataclass(frozen=True)
class Format:
    build: Callable[..., Stored]  # (matrix, dtype, **settings)
    settings: tuple[str, ...]
    sizes: tuple[str, ...]
    buffers: tuple[str, ...]  # those that `build` does not return are the matrix's own
    holds_values: bool = False  # if not, it serves every matrix of that structure
    values_in: str = ""  # the buffer that gets each matrix's values, at the `places` if `build` returns those
    # Says for which settings `build` also gets `communities`. That is None if reordering the rows would not help.
    takes_communities: Callable[[Mapping[str, int]], bool] | None = None
    # Raise it whenever the arrays change, which makes its kernels' records stale. tests/test_formats.py notices that.
    revision: int = 1


def check_padding(name: str, slots: int, matrix: Csr) -> None:
    if slots > MAX_PADDING * matrix.nnz:
        raise Unsuitable(f"{name} would store {slots:,} slots for {matrix.nnz:,} entries, more than {MAX_PADDING}x")


def whole_warps(count: int) -> int:
    return -(-count // WARP) * WARP


def places_of_values(matrix: Csr, positions: Array, slot_count: int) -> dict[str, Array]:
    """The array that says where each entry's value goes. A matrix without values needs none."""
    return {} if matrix.values is None else {"places": positions.astype("int32" if slot_count < 2**31 else "int64")}


def split_row_workspace(pieces: int) -> dict[str, int]:
    """The buffers of split_rows.cuh."""
    return {"tickets": 4 * pieces, "slots": 8 * pieces}
