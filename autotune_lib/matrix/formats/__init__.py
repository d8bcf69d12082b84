"""Storage formats, by the names that specs use. The layout of each is described in its kernel."""

from autotune_lib.matrix.formats import csr_segments, csr_tiles, dia, ell, sell

FORMATS = {
    "csr_segments": csr_segments.FORMAT,
    "csr_tiles": csr_tiles.FORMAT,
    "dia": dia.FORMAT,
    "ell": ell.FORMAT,
    "sell": sell.FORMAT,
}
