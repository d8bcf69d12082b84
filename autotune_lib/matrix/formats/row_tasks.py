"""CSR, plus a list of row pieces of bounded length: one task for each group of lanes."""

from collections.abc import Mapping

from autotune_lib.matrix.csr import MAX_SIZE, Array, Csr, owners, starts_of
from autotune_lib.matrix.formats.plain import CSR_BUFFERS
from autotune_lib.matrix.formats.stored import CommunityOrder, Format, Stored, Unsuitable

BY_COMMUNITY, BY_COLUMN = 0, -1  # special values of `sort_window`. BY_COLUMN is for the format PIECES
_USUAL_WINDOW, _LENGTH_BITS = 1024, 20


def _by_community(settings: Mapping[str, int]) -> bool:
    return settings["sort_window"] == BY_COMMUNITY


def _windows(matrix: Csr, sort_window: int, communities: CommunityOrder | None) -> Array:
    """The number of each row's window. Rows of equal rank are sorted by length only within a window."""
    if sort_window != BY_COMMUNITY:
        return matrix.xp.arange(matrix.shape[0]) // (_USUAL_WINDOW if sort_window == BY_COLUMN else sort_window)
    if communities is None:
        raise Unsuitable("no order of the rows keeps their communities closer together")
    return communities.windows.astype("int64")


def _cut(matrix: Csr, rank: Array, pieces: Array, windows: Array) -> tuple[Array, Array, Array, Array]:
    """Each task's first entry, end entry, row and place in its row.

    Rows of higher rank come first. Rows of equal rank are ordered by window, and within a window longest first.
    """
    xp, lengths = matrix.xp, matrix.row_lengths()
    within_rank = (windows << _LENGTH_BITS) - xp.minimum(lengths, 2**_LENGTH_BITS - 1)
    ordered = xp.argsort(within_rank - (rank << 56), kind="stable")
    starts = starts_of(pieces[ordered])
    if int(starts[-1]) > MAX_SIZE:
        raise Unsuitable("there are too many pieces of rows")
    owner = owners(starts)
    rows, place = ordered[owner], xp.arange(len(owner)) - starts[owner]
    first, length, count = matrix.indptr[rows], lengths[rows], pieces[rows]
    return first + length * place // count, first + length * (place + 1) // count, rows, place


def _teams(
    matrix: Csr,
    dtype: str,
    groups: int,
    piece_length: int,
    hub_length: int,
    sort_window: int,
    communities: CommunityOrder | None = None,
) -> Stored:
    xp, lengths = matrix.xp, matrix.row_lengths()
    full_block = groups.bit_length() - 1
    blocks = xp.maximum((lengths + hub_length - 1) // hub_length, 1)
    doublings = xp.searchsorted(piece_length * 2 ** xp.arange(full_block), lengths).astype("int64")
    doublings = xp.where(blocks > 1, full_block, doublings)
    team = 2**doublings
    begins, ends, rows, place = _cut(
        matrix, doublings + (blocks > 1), team * blocks, _windows(matrix, sort_window, communities)
    )

    task_blocks, hub_blocks = -(-len(rows) // groups), int((blocks * (blocks > 1)).sum())
    tasks = xp.empty((task_blocks * groups, 4), "int32")
    tasks[len(rows) :] = xp.asarray([0, 0, -1, 1], "int32")
    tasks[: len(rows)] = xp.stack([begins, ends, rows, team[rows]], axis=1)
    leaders = slice(0, hub_blocks * groups, groups)
    hubs = xp.stack([xp.arange(hub_blocks) - place[leaders] // groups, blocks[rows[leaders]]], axis=1)
    sizes = {"task_blocks": task_blocks, "hub_blocks": hub_blocks}
    return Stored({"tasks": tasks, "hubs": hubs.astype("int32")}, sizes)


def _by_column(matrix: Csr, tasks: Array, windows: Array | int) -> Array:
    """An order that groups pieces by window, then by similar row length, then by the columns that they cover.

    A block then gathers the same rows at about the same time, and finds most of them in L1.
    """
    xp = matrix.xp
    length_class = xp.log2(matrix.row_lengths()[tasks[:, 2]].astype("float64")).astype("int64")
    middle_column = matrix.indices[tasks[:, 0] + (tasks[:, 1] - tasks[:, 0]) // 2]
    return xp.argsort(middle_column + (32 * windows - length_class << 32), kind="stable")


def _pieces(
    matrix: Csr, dtype: str, piece_length: int, sort_window: int, communities: CommunityOrder | None = None
) -> Stored:
    pieces, windows = (
        (matrix.row_lengths() + piece_length - 1) // piece_length,
        _windows(matrix, sort_window, communities),
    )
    # Sorting puts the pieces of cut rows, which are all about equally long, before the whole rows.
    rank = ((pieces > 1) & (sort_window != 1)).astype("int64")
    tasks = matrix.xp.stack(_cut(matrix, rank, pieces, windows), axis=1).astype("int32")
    if sort_window in (BY_COLUMN, BY_COMMUNITY):
        cut = tasks[: int((pieces * rank).sum())]
        cut[:] = cut[_by_column(matrix, cut, windows[cut[:, 2]] if communities else 0)]
    return Stored({"tasks": tasks}, {"task_count": len(tasks)})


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
