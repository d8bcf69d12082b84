"""A row order that puts similar rows together, after Zou and others' BSMR.

Their rule grows one cluster at a time. Here all grow at once, in a few rounds of array operations: clusters are lined
up by two randomly drawn columns each, and merge with a similar neighbour. All sums are of whole numbers, so
they do not depend on the order in which a GPU adds.
"""

from typing import NamedTuple

import numpy as np

from autotune_lib.matrix.csr import Array, Csr, array_module, count_each, inverse_of, run_starts
from autotune_lib.matrix.hashing import mix

_ROUNDS = 7
_FIRST_THRESHOLD = 0.9  # the most alike join first, and so end up side by side
_UNIT = 2**20  # the length of a normalised encoding
_LOW = 2**32 - 1


class _Clusters(NamedTuple):
    """The clusters as sparse vectors, or encodings: how many entries each cluster has in each column."""

    count_of: int
    pairs: Array  # cluster << 32 | column, rising
    entries: Array  # the number of entries of each pair


def _encoded(count: int, pairs: Array, entries: Array) -> _Clusters:
    xp = array_module(pairs)
    rising = xp.argsort(pairs)
    is_new = run_starts(pairs[rising])
    distinct = pairs[rising[is_new]]
    return _Clusters(count, distinct, count_each(xp.cumsum(is_new) - 1, len(distinct), entries[rising]))


def _drawn_columns(clusters: _Clusters, seed: int) -> Array:
    """Draws a column for each cluster, favouring its fuller columns. Similar clusters tend to draw the same one."""
    xp, columns = array_module(clusters.pairs), (clusters.pairs & _LOW).astype("uint64")
    tickets = (mix(columns + np.uint64(seed + 1 << 32)) >> np.uint64(33)) // clusters.entries.astype("uint64")
    least = xp.full(clusters.count_of, 2**63 - 1, "uint64")
    xp.minimum.at(least, clusters.pairs >> 32, tickets << np.uint64(32) | columns)
    return least & np.uint64(_LOW)


def _are_alike(clusters: _Clusters, others: Array, threshold: float) -> Array:
    """Whether each cluster's weighted Jaccard similarity to its partner in `others` exceeds `threshold`.

    Both encodings are normalised first.
    """
    xp, (count, pairs, entries) = array_module(others), clusters
    owners = pairs >> 32
    weights = xp.rint(entries * _UNIT / xp.sqrt(count_each(owners, count, entries * entries))[owners])
    wanted = others[owners] << 32 | pairs & _LOW
    found = xp.minimum(xp.searchsorted(pairs, wanted), len(pairs) - 1)
    shared = count_each(owners, count, xp.minimum(weights, weights[found]) * (pairs[found] == wanted))
    totals = count_each(owners, count, weights)
    return shared > threshold * (totals + totals[others] - shared)


def cluster_order(matrix: Csr, threshold: float) -> Array:
    """The rows, cluster after cluster. Those with many entries in much-used columns come first, and empty ones last."""
    xp, (rows, cols), entry_rows = matrix.xp, matrix.shape, matrix.entry_rows().astype("int64")
    order = cluster_of = xp.arange(rows)
    if not matrix.nnz:
        return order
    clusters = _encoded(rows, entry_rows << 32 | matrix.indices, xp.ones(matrix.nnz))
    for turn, least in enumerate(np.linspace(max(threshold, _FIRST_THRESHOLD), threshold, _ROUNDS).tolist()):
        first, second = (_drawn_columns(clusters, 2 * turn + draw) for draw in range(2))
        line = xp.argsort(first << np.uint64(32) | second, kind="stable")
        places = inverse_of(line)
        joins = _are_alike(clusters, line[xp.maximum(places - 1, 0)], least) & (places > 0)
        merged = (xp.cumsum(~joins[line]) - 1)[places]
        order, cluster_of = order[xp.argsort(places[cluster_of[order]], kind="stable")], merged[cluster_of]
        pairs = merged[clusters.pairs >> 32] << 32 | clusters.pairs & _LOW
        clusters = _encoded(int(merged.max()) + 1, pairs, clusters.entries)

    uses = count_each(matrix.indices, cols).astype("float64")[matrix.indices]
    heat = count_each(cluster_of[entry_rows], clusters.count_of, uses) / count_each(cluster_of, clusters.count_of)
    # The key is rounded down to a power of two, so that the clusters of a uniform matrix keep their order.
    return order[xp.argsort(-xp.floor(xp.log2(heat + 0.5))[cluster_of[order]], kind="stable")]
