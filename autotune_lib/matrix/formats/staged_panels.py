"""Panels of a community's rows, whose much-used columns are staged. `cuda/spmm/spmm_panels.cu` has the layout."""

from typing import NamedTuple

from autotune_lib.matrix.csr import MAX_SIZE, Array, Csr, inverse_of, owners, starts_of
from autotune_lib.matrix.formats.much_used import MuchUsed, much_used
from autotune_lib.matrix.formats.stored import WARP, CommunityOrder, Format, Stored, Unsuitable, places_of_values

MIN_STAGED = 0.3  # the least share of the entries that must lie in staged columns
_MOST_PIECES, _MOST_STAGES = 32, 32
_BATCH, _NOTHING = 4, 0xFFFF


class _Pieces(NamedTuple):
    panels: int
    # For each row:
    count: Array
    panel: Array
    first: Array  # within its panel


def _pieces(matrix: Csr, order: Array, panel_pieces: int, piece_length: int, panel_multiple: int) -> _Pieces:
    """Cuts rows into pieces and assigns them to panels. A row's pieces are adjacent, and the longest come first."""
    xp, lengths = matrix.xp, matrix.row_lengths()
    pieces = xp.clip((lengths + piece_length - 1) // piece_length, 1, _MOST_PIECES)
    starts = starts_of(pieces[order])
    total, room = int(starts[-1]), panel_pieces - int(pieces.max()) + 1
    panels = -(-total // (room * panel_multiple)) * panel_multiple
    panel = (starts[:-1] // -(-total // panels))[inverse_of(order)]
    ranked = xp.argsort((panel << 32) - lengths // pieces, kind="stable")
    starts, panels = starts_of(pieces[ranked]), int(panel.max()) + 1
    first = starts[:-1][inverse_of(ranked)] - starts[xp.searchsorted(panel[ranked], xp.arange(panels))][panel]
    return _Pieces(panels, pieces.astype("int32"), panel.astype("int32"), first.astype("int32"))


def _ranks(matrix: Csr, runs: Array, run_count: int) -> Array:
    """Each entry's place in its run."""
    xp = matrix.xp
    rising = xp.argsort(runs, kind="stable")
    runs, ranks = runs[rising], xp.empty(matrix.nnz, "int32")
    starts = xp.searchsorted(runs, xp.arange(run_count + 1, dtype=runs.dtype)).astype("int32")
    ranks[rising] = xp.arange(matrix.nnz, dtype="int32") - starts[runs]
    return ranks


class _Stages(NamedTuple):
    # For each panel:
    count: Array
    first: Array  # with their total at the end
    columns_each: Array


def _stages(matrix: Csr, used: MuchUsed, stage_columns: int) -> _Stages:
    """Divides each panel's much-used columns into stages of about equal size."""
    xp = matrix.xp
    columns = xp.diff(used.starts).astype("int32")
    count = xp.maximum((columns + stage_columns - 1) // stage_columns, 1)
    return _Stages(count, starts_of(count).astype("int32"), xp.maximum((columns + count - 1) // count, 1))


def _stage_starts(matrix: Csr, used: MuchUsed, stages: _Stages) -> Array:
    xp, panel = matrix.xp, owners(stages.first)
    begins = used.starts[panel] + (xp.arange(len(panel)) - stages.first[panel]) * stages.columns_each[panel]
    return xp.concatenate([xp.minimum(begins, used.starts[panel + 1]), used.starts[-1:]]).astype("int32")


def build(
    matrix: Csr,
    dtype: str,
    panel_pieces: int,
    piece_length: int,
    stage_columns: int,
    least_uses: int,
    panel_multiple: int,
    communities: CommunityOrder | None = None,
) -> Stored:
    xp, rows, warps = matrix.xp, matrix.shape[0], panel_pieces // WARP
    order = communities.order if communities else xp.arange(rows)
    pieces, row = (
        _pieces(matrix, order, panel_pieces, piece_length, panel_multiple),
        matrix.entry_rows().astype("int32"),
    )
    panel = pieces.panel[row]
    used = much_used(matrix, panel, pieces.panels, least_uses, _MOST_STAGES * stage_columns)
    is_far, stages = used.places < 0, _stages(matrix, used, stage_columns)
    if (staged := 1 - int(is_far.sum()) / max(1, matrix.nnz)) < MIN_STAGED:
        raise Unsuitable(f"only {staged:.0%} of the entries lie in columns that their panel uses often")
    kinds, warp_runs = int(stages.count.max()) + 1, int(stages.first[-1]) * warps
    if max(rows * kinds, warp_runs + pieces.panels * panel_pieces) > MAX_SIZE:
        raise Unsuitable("there are too many stages")

    # A row's entries of each stage, and its far (unstaged) entries, are spread round-robin over its pieces.
    stage = xp.where(is_far, kinds - 1, used.places // stages.columns_each[panel])
    codes = xp.where(is_far, matrix.indices, used.places - stage * stages.columns_each[panel])
    rank = _ranks(matrix, row * kinds + stage, rows * kinds)
    piece, rank = pieces.first[row] + rank % pieces.count[row], rank // pieces.count[row]
    # A run is what one warp does in one stage, or else the far entries of one piece.
    run = stages.first[panel] * warps + piece // WARP * stages.count[panel] + stage
    run = xp.where(is_far, warp_runs + panel * panel_pieces + piece, run)
    del row, panel, stage

    lengths = xp.zeros(warp_runs + pieces.panels * panel_pieces, "int32")
    xp.maximum.at(lengths, run, rank + 1)
    batch_starts, far_starts = starts_of((lengths[:warp_runs] + _BATCH - 1) // _BATCH), starts_of(lengths[warp_runs:])
    far_offset = (int(batch_starts[-1]) + 1) * WARP * _BATCH  # a warp reads one batch ahead
    if (slot_count := far_offset + int(far_starts[-1])) > MAX_SIZE:
        raise Unsuitable("there are too many batches")
    run_starts = xp.concatenate([batch_starts[:-1] * WARP * _BATCH, far_offset + far_starts[:-1]]).astype("int32")
    positions = run_starts[run] + xp.where(
        is_far, rank, (rank // _BATCH * WARP + piece % WARP) * _BATCH + rank % _BATCH
    )
    placed = xp.full(slot_count, _NOTHING, "int32")
    placed[positions] = codes

    endings = xp.zeros((pieces.panels * panel_pieces, 2), "int32")
    endings[pieces.panel * panel_pieces + pieces.first] = xp.stack(
        [xp.arange(rows, dtype="int32"), pieces.count], axis=1
    )
    arrays = {
        "first_stages": stages.first,
        "stage_starts": _stage_starts(matrix, used, stages),
        "staged_columns": used.columns,
        "batch_starts": batch_starts.astype("int32"),
        "staged_places": placed[:far_offset].astype("uint16"),
        "far_starts": far_starts.astype("int32"),
        "far_columns": placed[far_offset:].copy(),
        "endings": endings,
        **places_of_values(matrix, positions, slot_count),
    }
    return Stored(arrays, {"panels": pieces.panels, "far_offset": far_offset}, slot_count=slot_count)


FORMAT = Format(
    build,
    settings=("panel_pieces", "piece_length", "stage_columns", "least_uses", "panel_multiple"),
    sizes=("panels", "far_offset"),
    buffers=(
        *("first_stages", "stage_starts", "staged_columns", "batch_starts", "staged_places"),
        *("far_starts", "far_columns", "endings", "row_starts", "values"),
    ),
    values_in="values",
    takes_communities=lambda settings: True,
)
