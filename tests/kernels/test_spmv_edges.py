"""Each kernel at the edges of its own tiles, which are worked out from the configuration."""

import dataclasses

import numpy as np
import pytest

from autotune_lib.programs.candidate import Candidate
from autotune_lib.specs.registry import specs_for
from tests.kernels.configurations import STRUCTURED, covering
from tests.kernels.spmv_runner import Runner
from tests.matrices import around, with_diagonals, with_row_lengths


def cycle(lengths, rows):
    return np.resize(lengths, rows)


def csr_rows(weighted, block_size, lanes_per_row, unroll, long_row):
    lengths = [0, *around(lanes_per_row, lanes_per_row * unroll, long_row)]
    for rows in around(block_size // lanes_per_row):
        yield with_row_lengths(cycle([3, *lengths], rows), 100, weighted)
    yield with_row_lengths([*lengths, *around(256, 2304), 0, 256 * 129 + 1, 1], 65536, weighted)
    yield with_row_lengths([*lengths, 2305], 65537, weighted)


def csr_balanced(weighted, block_size, items_per_lane, staged_output, cached_columns):
    tile, cols = 32 * items_per_lane, max(100, 32767 - cached_columns)
    for entries in around(tile, block_size * items_per_lane):
        yield with_row_lengths([1] * entries, cols, weighted)
        yield with_row_lengths([entries], cols, weighted)
    yield with_row_lengths([0, tile - 1, tile, 1, 2 * tile, tile - 1, *[0] * (tile + 1), 130 * tile, 0], cols, weighted)
    mixed = cycle([0, *around(items_per_lane), 1, 0, 0, 3 * items_per_lane, 2, tile + 5, 1], 700)
    yield with_row_lengths(mixed, cols + 1, weighted)
    yield with_row_lengths(mixed * 3, 70000, weighted)


def communities(weighted, items_per_lane, cached_columns, waves):
    yield from csr_balanced(weighted, 1024, items_per_lane, 0, cached_columns)


def teams(weighted, block_size, lanes, unroll, hub_rounds):
    hub = block_size * unroll * hub_rounds
    for rows in around(block_size // lanes):
        yield with_row_lengths(cycle([3, 0, *around(lanes)], rows), 100, weighted)
    lengths = [0, *around(lanes * unroll, 32 * unroll, 64 * unroll, hub), 1, 2 * hub + 1, 0]
    for cols in (65536, 65537):
        yield with_row_lengths(lengths, cols, weighted)


def dia(weighted, block_size, prefetch_factor, rows_per_thread, **_):
    for rows, count in zip(around(block_size * rows_per_thread), around(max(2, prefetch_factor) * 2), strict=True):
        yield with_diagonals(rows, rows, range(-count // 2 * 3, count // 2 * 3, 3), weighted)
        yield with_diagonals(rows, rows - 9, [-40, -1, 0, 31], weighted)
    for count in around(block_size):
        yield with_diagonals(33, 2 * block_size, range(-2, count - 2), weighted)
    yield with_diagonals(1, 1, [0], weighted)


def ell(weighted, block_size, threads_per_row, prefetch_factor, **_):
    step = threads_per_row * max(1, prefetch_factor)
    for rows, width in zip(around(block_size // threads_per_row), around(2 * step), strict=True):
        yield with_row_lengths(cycle([width, 0, width - 1, width, min(width, step), width, 1], rows), 500, weighted)
    yield with_row_lengths([1], 1, weighted)


EDGES = {
    "spmv_communities": communities,
    "spmv_teams": teams,
    "spmv_csr_balanced": csr_balanced,
    "spmv_csr_rows": csr_rows,
    "spmv_dia": dia,
    "spmv_ell": ell,
    "spmv_ellr": ell,
}
GENERAL = [spec.name for spec in specs_for("spmv", "float32") if spec.name not in STRUCTURED]


@pytest.mark.parametrize(
    ("name", "dtype", "weighted", "configuration"),
    [(name, *chosen) for name in GENERAL for chosen in covering(name)],
    ids=lambda value: "-".join(map(str, value.values())) if isinstance(value, dict) else None,
)
def test_tile_edges(device, name, dtype, weighted, configuration, any_order):
    for matrix in EDGES[name](weighted, **configuration):
        Runner(device, Candidate(name, configuration), matrix, dtype).check()


@pytest.mark.parametrize("name", ["spmv_csr_balanced", "spmv_communities"])
def test_a_sum_is_carried_along_a_span_of_tiles(device, monkeypatch, any_order, name):
    monkeypatch.setattr(device, "gpu", dataclasses.replace(device.gpu, multiprocessors=1))
    own = {"waves": 1} if name == "spmv_communities" else {"block_size": 128, "staged_output": 1}
    candidate = Candidate(name, own | {"items_per_lane": 4, "cached_columns": 4096})
    for lengths in ([128 * 100], [0, 127, 128, 129, 5000, 1, 0, 384, 3] * 5, [128] * 97, [1] * 9000):
        Runner(device, candidate, with_row_lengths(lengths, 9000), "float64").check()
