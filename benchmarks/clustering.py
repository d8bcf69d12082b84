"""The entries that the fast clustering brings into dense tiles, beside the paper's greedy rule. It needs no GPU."""

import itertools
from collections.abc import Iterator

import numpy as np

from autotune_lib.campaign.config import Campaign
from autotune_lib.campaign.inputs import inputs_of
from autotune_lib.matrix.clustering import cluster_order
from autotune_lib.matrix.construct import from_entries
from autotune_lib.matrix.csr import Csr
from autotune_lib.matrix.tiling import USUAL_DENSITY, dense_share, tile_density, tiling_of
from benchmarks.greedy_clustering import greedy_order
from benchmarks.left_out import Line

_THRESHOLDS = (0.1, 0.3, 0.5)


def _shuffled(matrix: Csr) -> Csr:
    rows, columns = (np.random.default_rng(seed).permutation(side) for seed, side in enumerate(matrix.shape))
    return from_entries(rows[matrix.entry_rows()], columns[matrix.indices], None, matrix.shape)


def measure(campaign: Campaign) -> Iterator[Line]:
    for source, is_shuffled in itertools.product(inputs_of(campaign), (False, True)):
        matrix = _shuffled(source.load(np)) if is_shuffled else source.load(np)
        for threshold in _THRESHOLDS:
            line: Line = {"matrix": source.name, "shuffled": is_shuffled, "similarity": threshold}
            orders = (np.arange(matrix.shape[0]), greedy_order(matrix, threshold), cluster_order(matrix, threshold))
            for name, order in zip(("given", "greedy", "fast"), orders, strict=True):
                tiling = tiling_of(matrix, order, USUAL_DENSITY)
                line |= {
                    f"{name}_share": round(dense_share(tiling), 4),
                    f"{name}_density": round(tile_density(tiling), 4),
                }
            yield line
