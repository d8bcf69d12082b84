"""CSR, plus a list of row pieces of bounded length: one task for each group of lanes."""

from collections.abc import Mapping

from autotune_lib.matrix.csr import Array, Csr, array_module
from autotune_lib.matrix.formats.plain import CSR_BUFFERS
from autotune_lib.matrix.formats.row_lists import listed, on_device_of, order_by, row_starts_for, spread
from autotune_lib.matrix.formats.stored import CommunityOrder, Format, Stored, Unsuitable

BY_COMMUNITY, BY_COLUMN = 0, -1  # special values of `sort_window`. BY_COLUMN is for the format PIECES
_USUAL_WINDOW, _LENGTH_BITS, _WINDOW_BITS, _TOP_RANK = 1024, 20, 36, 31
_COST_OF_A_TASK = 4  # in items of a list that needs no sorting


def _by_community(settings: Mapping[str, int]) -> bool:
    return settings["sort_window"] == BY_COMMUNITY


def _rows(matrix: Csr, piece_length: int) -> tuple[Array, Array]:
    """The row starts and lengths, on the host if the list of tasks will be short."""
    starts = row_starts_for(matrix, _COST_OF_A_TASK * (matrix.shape[0] + matrix.nnz // piece_length))
    return starts, (starts[1:] - starts[:-1]).astype("int64")


def _windows(lengths: Array, sort_window: int, communities: CommunityOrder | None) -> Array | None:
    """The number of each row's window, or None if each row is its own."""
    if sort_window == 1:
        return None
    if sort_window != BY_COMMUNITY:
        return array_module(lengths).arange(len(lengths)) // (
            _USUAL_WINDOW if sort_window == BY_COLUMN else sort_window
        )
    if communities is None:
        raise Unsuitable("no order of the rows keeps their communities closer together")
    return on_device_of(lengths, communities.windows).astype("int64")


def _in_order(lengths: Array, rank: Array, windows: Array | None) -> Array:
    """Rows of higher rank come first. Rows of equal rank are ordered by window, and within a window longest first."""
    if windows is None:
        return order_by(_TOP_RANK - rank)
    shortfall = array_module(lengths).maximum(2**_LENGTH_BITS - 1 - lengths, 0)
    return order_by(_TOP_RANK - rank, (windows, _WINDOW_BITS), (shortfall, _LENGTH_BITS))


def _cut(starts: Array, lengths: Array, pieces: Array, ordered: Array, multiple: int = 1) -> tuple[Array, int]:
    """Each task's first entry, end entry, row and place in its row, and the number of tasks.

    The rows are taken as `ordered`. Room is left after the tasks, up to a whole `multiple` of them.
    """
    xp = array_module(starts)
    first_tasks, owner = spread(pieces.take(ordered))
    rows, place = ordered.take(owner), xp.arange(len(owner)) - first_tasks.take(owner)
    first, length, count = starts.take(rows), lengths.take(rows), pieces.take(rows)
    tasks, before = xp.empty((-(-len(rows) // multiple) * multiple, 4), "int32"), length * place
    for column, values in enumerate((first + before // count, first + (before + length) // count, rows, place)):
        tasks[: len(rows), column] = values
    return tasks, len(rows)


def _teams(
    matrix: Csr,
    dtype: str,
    groups: int,
    piece_length: int,
    hub_length: int,
    sort_window: int,
    communities: CommunityOrder | None = None,
) -> Stored:
    starts, lengths = _rows(matrix, piece_length)
    xp, full_block = array_module(starts), groups.bit_length() - 1
    blocks = xp.maximum((lengths + (hub_length - 1)) // hub_length, 1)
    is_hub = blocks > 1
    doublings = xp.searchsorted(piece_length << xp.arange(full_block), lengths).astype("int64", copy=False)
    doublings = xp.where(is_hub, full_block, doublings)
    team = 1 << doublings
    ordered = _in_order(lengths, doublings + is_hub, _windows(lengths, sort_window, communities))
    tasks, count = _cut(starts, lengths, team * blocks, ordered, groups)

    hub_blocks = int((blocks * is_hub).sum())
    leaders = tasks[: min(count, hub_blocks * groups) : groups]
    hubs = xp.stack([xp.arange(hub_blocks) - leaders[:, 3] // groups, blocks[leaders[:, 2]]], axis=1)
    tasks[:count, 3] = team.take(tasks[:count, 2])
    tasks[count:] = xp.asarray([0, 0, -1, 1], "int32")
    sizes = {"task_blocks": len(tasks) // groups, "hub_blocks": hub_blocks}
    return Stored(listed(matrix, tasks=tasks, hubs=hubs), sizes)


def _by_column(matrix: Csr, tasks: Array, lengths: Array, windows: Array | None) -> Array:
    """An order that groups pieces by window, then by similar row length, then by the columns that they cover.

    A block then gathers the same rows at about the same time, and finds most of them in L1.
    """
    xp, rows = array_module(tasks), tasks[:, 2]
    length_class = xp.frexp(lengths[rows].astype("float64"))[1].astype("int64") - 1  # log2 is not exact on a GPU
    middles = tasks[:, 0] + (tasks[:, 1] - tasks[:, 0]) // 2
    middle_column = on_device_of(tasks, matrix.indices[on_device_of(matrix.indices, middles)])
    group = 31 - length_class if windows is None else 32 * windows[rows] + 31 - length_class
    return order_by(group, (middle_column >> 16, 16), (middle_column & 0xFFFF, 16))


def _pieces(
    matrix: Csr, dtype: str, piece_length: int, sort_window: int, communities: CommunityOrder | None = None
) -> Stored:
    starts, lengths = _rows(matrix, piece_length)
    pieces, windows = (lengths + (piece_length - 1)) // piece_length, _windows(lengths, sort_window, communities)
    # Sorting puts the pieces of cut rows, which are all about equally long, before the whole rows.
    rank = (pieces > 1).astype("int64")
    ordered = array_module(starts).arange(len(lengths)) if windows is None else _in_order(lengths, rank, windows)
    tasks, count = _cut(starts, lengths, pieces, ordered)
    if sort_window in (BY_COLUMN, BY_COMMUNITY):
        cut = tasks[: int((pieces * rank).sum())]
        cut[:] = cut.take(_by_column(matrix, cut, lengths, windows if communities else None), axis=0)
    return Stored(listed(matrix, tasks=tasks), {"task_count": count})


TEAMS = Format(
    _teams,
    settings=("groups", "piece_length", "hub_length", "sort_window"),
    sizes=("task_blocks", "hub_blocks"),
    buffers=("tasks", "hubs", *CSR_BUFFERS),
    takes_communities=_by_community,
)
PIECES = Format(
    _pieces,
    ("piece_length", "sort_window"),
    sizes=("task_count",),
    buffers=("tasks", *CSR_BUFFERS),
    takes_communities=_by_community,
)


def _narrow_teams(matrix: Csr, dtype: str, narrow_columns: int, **settings: int) -> Stored:
    stored = _teams(matrix, dtype, settings["groups"], settings["piece_length"], settings["hub_length"], 1)
    return Stored(
        stored.arrays | ({"columns": matrix.indices.astype("uint16")} if narrow_columns else {}), stored.sizes
    )


NARROW_TEAMS = Format(
    _narrow_teams,
    settings=("groups", "piece_length", "hub_length", "narrow_columns"),
    sizes=TEAMS.sizes,
    buffers=TEAMS.buffers,
    values_in="values",
)
