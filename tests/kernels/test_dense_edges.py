"""Each GNN kernel at the edges of its own tiles. The configurations take turns with the variants."""

from contextlib import nullcontext, suppress

import numpy as np
import pytest

from autotune_lib.matrix.dtypes import BYTES
from autotune_lib.matrix.formats.stored import Unsuitable
from autotune_lib.ops.sparse import Request
from autotune_lib.specs.registry import catalogue
from tests.kernels.configurations import BASIC, covering
from tests.kernels.dense_runner import NO_REPEATS, ON_TENSOR_CORES, ONE_TILE, Runner, shuffled
from tests.matrices import around, with_row_lengths

VARIANTS = [
    {},
    {"reduce": "max", "bias": True},
    {"values": True, "heads": 3, "bias": True},
    {"reduce": "mean", "heads": 2},
    {"values": True, "reduce": "min"},
]


def teams(block_size, lanes, piece_length, hub_pieces=1, unroll=1, **_):
    groups = block_size // lanes
    hub = groups * piece_length * hub_pieces
    for rows in around(groups):
        yield np.resize([3, 0, *around(unroll, min(lanes, piece_length - 1))], rows)
    cuts = around(piece_length, 2 * piece_length, 32 // lanes * piece_length, hub)
    yield [0, *cuts, 1, 2 * hub + 1, 0]
    if hub * groups < 20_000:
        yield [hub * (groups + 1) + 1]  # more blocks than the last one has groups


def softmax_rows(block_size, lanes, unroll, lane_entries):
    yield from teams(block_size, lanes, lanes * lane_entries, unroll=lanes * unroll)
    yield [*around(32 * block_size), 0, 64 * block_size + 1]


def spmm_short(block_size, lanes, rows_per_group, unroll, **_):
    for rows in around(block_size // lanes * rows_per_group):
        yield np.resize([1, 0, *around(unroll), 0, 0, 3 * unroll], rows)


def sddmm_balanced(block_size, lanes, unroll, **_):
    for entries in around(unroll, block_size // lanes * unroll):
        yield [0, entries // 2, 0, entries - entries // 2]


def bundles(block_size, lanes, unroll, bundle_rows, piece_length, **_):
    for rows in around(bundle_rows, block_size // lanes * bundle_rows):
        yield np.resize([piece_length, 0, *around(unroll, piece_length // bundle_rows), 1], rows)
    yield [*[0] * bundle_rows, *around(piece_length, 2 * piece_length), 254 * block_size // lanes + 1, 0]


def sddmm_columns(lanes, piece_length, **_):
    for rows in around(lanes, piece_length):
        yield [150] * rows  # every column has this many entries
    yield [0, 5, 140, 0, 1]


def tiles(block_size, warp_tiles=0, warp_steps=0, **_):
    piece = min(32, block_size // 32 * (warp_tiles or warp_steps))
    for rows in around(16, 32):
        yield np.resize([140, 0, *around(16), 100, 149], rows)
    yield [0] * 16 + [*around(16 * piece)] * 6
    yield [1, 2 * block_size // 32 * warp_steps + 1, 0]


def strips(block_size, panel_rows, **_):
    step = 16 * block_size // panel_rows
    yield np.resize([40, 0, 33, 1], panel_rows + 1)
    yield [0] * panel_rows + [2 * step + 1, 0, 31]


EDGES = {
    "attention_strips": strips,
    "sddmm_strips": strips,
    "spmm_strips": strips,
    "sddmm_tiles": tiles,
    "spmm_tiles": tiles,
    "sddmm_bundles": bundles,
    "sddmm_columns": sddmm_columns,
    "spmm_bundles": bundles,
    "attention_fused": teams,
    "sddmm_balanced": sddmm_balanced,
    "sddmm_rows": teams,
    "softmax_rows": softmax_rows,
    "spmm_rows": teams,
    "spmm_short": spmm_short,
}


def widths(name, turn, dtype, lanes=4, vectors=1, depth=1, spans=0, slab_features=0, **_):
    """Whole tiles, a vector more or less, and an odd number, which takes scalar loads."""
    vector, vectors = 16 // BYTES[dtype], vectors * depth * max(1, 2 * spans)
    tile = lanes * vectors * vector
    if name.endswith("_strips"):
        tile = slab_features or 32
        return [[tile, tile + vector, 16, tile - vector][turn % 4], 17]
    if name in ONE_TILE:  # a row must fit in one tile
        return [tile if turn % 2 else max(vector, tile - vector), lanes * vectors - 1 | 1]
    return [[tile, tile + vector, 2 * tile, max(vector, tile - vector)][turn % 4], lanes * vectors + 1 | 1]


@pytest.mark.parametrize(
    ("name", "turn"),
    [
        (name, turn)
        for name in BASIC
        if "spmv" not in name and name != "spmm_panels"
        for turn in range(len(covering(name)))
    ],
)
def test_tile_edges(device, name, turn, no_reuse_needed):
    (dtype, weighted, configuration), op = covering(name)[turn], catalogue()[name].file.operation
    is_distinct = name.endswith((*NO_REPEATS, "columns")) or (name.endswith("tiles") and turn % 4 > 0)
    variant = {
        key: v
        for key, v in VARIANTS[turn % len(VARIANTS)].items()
        if v not in ("max", "min") or not name.endswith(ON_TENSOR_CORES)
    }
    may_not_fit = name.endswith("_strips") and device.gpu.max_shared_bytes < 200_000  # their stage grows with the width
    for width in widths(name, turn, dtype, **configuration)[: 1 if op == "softmax" else 2]:
        request = Request(dtype, width, value_width=3 * width if turn == 3 else None, **variant)
        for lengths in EDGES[name](**configuration):
            if sum(lengths) * width * request.heads < 6_000_000:
                matrix = with_row_lengths(lengths, 150, weighted, distinct=is_distinct)
                given = shuffled(matrix) if turn % 3 == 2 else matrix
                with suppress(Unsuitable) if may_not_fit else nullcontext():
                    Runner(device, op, name, given, request, configuration).check()
