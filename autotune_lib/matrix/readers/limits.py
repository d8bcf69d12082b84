"""Limits on the sizes that a file declares, checked before any memory is allocated."""

from collections.abc import Sequence

from autotune_lib.matrix.construct import checked_shape
from autotune_lib.matrix.csr import MAX_SIZE

_ANY_SIDE, _SIDE_EACH_ENTRY = 2**24, 1000


def check_sides(shape: Sequence[int], entries: int) -> None:
    """Refuses a shape that is far too large for its number of entries, since even an empty row costs memory."""
    side = max(checked_shape(shape))
    if side > max(_ANY_SIDE, _SIDE_EACH_ENTRY * entries):
        raise ValueError(
            f"it has a side of {side:,} for only {entries:,} entries, and the limit is {_ANY_SIDE:,} or "
            f"{_SIDE_EACH_ENTRY:,} for each entry: renumber its rows and columns from 0"
        )


def check_claim(shape: Sequence[int], entries: int, most_bytes: int) -> None:
    if entries > MAX_SIZE:
        raise ValueError(f"its header claims {entries:,} entries, and the limit is {MAX_SIZE:,}")
    if entries > most_bytes:
        raise ValueError(f"its header claims {entries:,} entries, which is more than a file of its size holds")
    check_sides(shape, entries)
