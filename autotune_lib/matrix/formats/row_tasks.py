"""CSR, plus a list of row pieces of bounded length: one task for each group of lanes."""

from autotune_lib.matrix.csr import MAX_SIZE, Array, Csr, inverse_of, owners, starts_of
from autotune_lib.matrix.formats.plain import CSR_BUFFERS
from autotune_lib.matrix.formats.row_order import USUAL_SIMILARITY, clustered, row_order
from autotune_lib.matrix.formats.stored import Format, Stored, Unsuitable

BY_COLUMN = -1  # as a `sort_window` of pieces
_USUAL_WINDOW, _LENGTH_BITS = 1024, 20


def _cut(matrix: Csr, rank: Array, pieces: Array, sort_window: int) -> tuple[Array, Array, Array, Array]:
    """Each task's first entry, end entry, row and place in its row. Rows of higher rank come first.

    Within a rank, rows are sorted by length in windows of `sort_window`. With 0 they are in clustered order.
    """
    xp, lengths = matrix.xp, matrix.row_lengths()
    if sort_window:
        windows = xp.arange(len(lengths)) // sort_window
        within_rank = (windows << _LENGTH_BITS) - xp.minimum(lengths, 2**_LENGTH_BITS - 1)
    else:
        within_rank = inverse_of(row_order(matrix, USUAL_SIMILARITY)[0])
    ordered = xp.argsort(within_rank - (rank << 56), kind="stable")
    starts = starts_of(pieces[ordered])
    if int(starts[-1]) > MAX_SIZE:
        raise Unsuitable("there are too many pieces of rows")
    owner = owners(starts)
    rows, place = ordered[owner], xp.arange(len(owner)) - starts[owner]
    first, length, count = matrix.indptr[rows], lengths[rows], pieces[rows]
    return first + length * place // count, first + length * (place + 1) // count, rows, place


def _reorder_us(matrix: Csr, sort_window: int) -> float:
    return 0.0 if sort_window else clustered(matrix, USUAL_SIMILARITY)[1]


def _teams(matrix: Csr, dtype: str, groups: int, piece_length: int, hub_length: int, sort_window: int) -> Stored:
    xp, lengths = matrix.xp, matrix.row_lengths()
    full_block = groups.bit_length() - 1
    blocks = xp.maximum((lengths + hub_length - 1) // hub_length, 1)
    doublings = xp.searchsorted(piece_length * 2 ** xp.arange(full_block), lengths).astype("int64")
    doublings = xp.where(blocks > 1, full_block, doublings)
    team = 2**doublings
    begins, ends, rows, place = _cut(matrix, doublings + (blocks > 1), team * blocks, sort_window)

    task_blocks, hub_blocks = -(-len(rows) // groups), int((blocks * (blocks > 1)).sum())
    tasks = xp.empty((task_blocks * groups, 4), "int32")
    tasks[len(rows) :] = xp.asarray([0, 0, -1, 1], "int32")
    tasks[: len(rows)] = xp.stack([begins, ends, rows, team[rows]], axis=1)
    leaders = slice(0, hub_blocks * groups, groups)
    hubs = xp.stack([xp.arange(hub_blocks) - place[leaders] // groups, blocks[rows[leaders]]], axis=1)
    sizes = {"task_blocks": task_blocks, "hub_blocks": hub_blocks}
    return Stored({"tasks": tasks, "hubs": hubs.astype("int32")}, sizes, reorder_us=_reorder_us(matrix, sort_window))


def _by_column(matrix: Csr, tasks: Array) -> Array:
    """Puts pieces side by side that come from rows of like length and lie over the same columns.

    A block then gathers the same rows at about the same time, and finds most of them in L1.
    """
    xp = matrix.xp
    length_class = xp.log2(matrix.row_lengths()[tasks[:, 2]].astype("float64")).astype("int64")
    middle_column = matrix.indices[tasks[:, 0] + (tasks[:, 1] - tasks[:, 0]) // 2]
    return xp.argsort(middle_column - (length_class << 32), kind="stable")


def _pieces(matrix: Csr, dtype: str, piece_length: int, sort_window: int) -> Stored:
    pieces = (matrix.row_lengths() + piece_length - 1) // piece_length
    # Sorting puts the pieces of cut rows, which are all about equally long, before the whole rows.
    window = _USUAL_WINDOW if sort_window == BY_COLUMN else sort_window
    rank = ((pieces > 1) & (window > 1)).astype("int64")
    tasks = matrix.xp.stack(_cut(matrix, rank, pieces, window), axis=1).astype("int32")
    if sort_window == BY_COLUMN:
        of_cut_rows = tasks[: int((pieces * rank).sum())]
        of_cut_rows[:] = of_cut_rows[_by_column(matrix, of_cut_rows)]
    return Stored({"tasks": tasks}, {"task_count": len(tasks)}, reorder_us=_reorder_us(matrix, sort_window))


TEAMS = Format(
    _teams,
    settings=("groups", "piece_length", "hub_length", "sort_window"),
    sizes=("task_blocks", "hub_blocks"),
    buffers=("tasks", "hubs", *CSR_BUFFERS),
)
PIECES = Format(_pieces, ("piece_length", "sort_window"), sizes=("task_count",), buffers=("tasks", *CSR_BUFFERS))
