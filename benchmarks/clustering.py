"""The entries that the fast clustering brings into dense tiles, beside the paper's greedy rule. It needs no GPU."""

import itertools
from collections.abc import Iterator

import numpy as np
import scipy.sparse

from autotune_lib.campaign.config import Campaign
from autotune_lib.campaign.inputs import inputs_of
from autotune_lib.matrix.clustering import cluster_order
from autotune_lib.matrix.construct import from_entries
from autotune_lib.matrix.csr import Csr
from autotune_lib.matrix.tiling import USUAL_DENSITY, dense_share, tile_density, tiling_of
from benchmarks.left_out import Line

_THRESHOLDS = (0.1, 0.3, 0.5)
_BIN_WIDTH = 16


def greedy_clusters(matrix: Csr, threshold: float) -> list[list[int]]:
    """BSMR's rule as the paper gives it: the first free row opens a cluster, and each later row like that joins it."""
    positions = (matrix.entry_rows(), matrix.indices // _BIN_WIDTH)
    shape = (matrix.shape[0], matrix.shape[1] // _BIN_WIDTH + 1)
    counts, lengths = scipy.sparse.csr_array((np.ones(matrix.nnz), positions), shape), matrix.row_lengths()
    occupied = np.diff(counts.indptr)
    ranked = np.argsort(occupied * _BIN_WIDTH - lengths + lengths * occupied, kind="stable")  # by dispersion
    ranked = ranked[lengths[ranked] > 0]
    counts = counts[ranked]
    normalised = (counts / np.sqrt(counts.power(2).sum(axis=1))[:, None]).tocsc()
    totals, is_free, clusters = normalised.sum(axis=1), np.ones(len(ranked), bool), []

    def next_member(summed: np.ndarray, after: int) -> int | None:
        """A row that shares no bin with the cluster has similarity 0, so only the cluster's bins are read."""
        bins = np.flatnonzero(summed)
        own, others = summed[bins] / np.linalg.norm(summed), normalised[:, bins]
        least = np.minimum(others.data, np.repeat(own, np.diff(others.indptr)))
        shared = np.bincount(others.indices, least, len(ranked))
        joining = is_free & (shared > threshold * (totals + own.sum() - shared))
        return after + int(joining[after:].argmax()) if joining[after:].any() else None

    for first in range(len(ranked)):
        member: int | None = first if is_free[first] else None
        summed, cluster = np.zeros(counts.shape[1]), []
        while member is not None:
            span = slice(*counts.indptr[member : member + 2])
            summed[counts.indices[span]] += counts.data[span]
            is_free[member] = False
            cluster.append(int(ranked[member]))
            member = next_member(summed, member)
        clusters += [cluster] * bool(cluster)
    return clusters


def greedy_order(matrix: Csr, threshold: float) -> np.ndarray:
    """With the empty rows, which the paper drops, at the end."""
    rows = [row for cluster in greedy_clusters(matrix, threshold) for row in cluster]
    return np.array([*rows, *np.flatnonzero(matrix.row_lengths() == 0)], "int64")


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
