"""Storage formats, by the names that specs use. The layout of each is described in its kernel."""

from autotune_lib.matrix.formats import (
    bitmap_tiles,
    blocks,
    bundles,
    column_pieces,
    csr_segments,
    csr_tiles,
    dia,
    ell,
    plain,
    row_tasks,
    score_tiles,
    staged_panels,
    strips,
)

FORMATS = {
    "blocks": blocks.FORMAT,
    "bundle_pieces": bundles.PIECES,
    "bundle_teams": bundles.TEAMS,
    "column_pieces": column_pieces.FORMAT,
    "coo": plain.COO,
    "csr": plain.CSR,
    "csr_segments": csr_segments.FORMAT,
    "csr_tiles": csr_tiles.FORMAT,
    "community_tiles": csr_tiles.IN_COMMUNITIES,
    "dia": dia.FORMAT,
    "ell": ell.FORMAT,
    "half_dia": dia.HALF,
    "narrow_teams": row_tasks.NARROW_TEAMS,
    "row_pieces": row_tasks.PIECES,
    "row_teams": row_tasks.TEAMS,
    "staged_panels": staged_panels.FORMAT,
    "strips": strips.FORMAT,
    "tiles_for_scores": score_tiles.FORMAT,
    "tiles_for_sums": bitmap_tiles.FORMAT,
}
