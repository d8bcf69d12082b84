"""An order of a graph's rows that keeps its communities together, so that their gathers stay in the caches.

Labels spread among the nodes, and then among the clusters that they form, level by level. Rows sort by all the labels.
This does not replace `matrix.clustering`, which tiles need: a community's rows share far too few columns to fill a
tile, and labels spread only where rows and columns are the same nodes.
"""

import time
from weakref import WeakKeyDictionary

from autotune_lib.gpu.device import Device
from autotune_lib.matrix.csr import Array, Csr, inverse_of, run_starts, to_host
from autotune_lib.matrix.formats.stored import CommunityOrder
from autotune_lib.matrix.hashing import random_integers
from autotune_lib.programs.setup_kernels import THREADS, setup_kernel

MIN_GAIN = 0.1  # the share of entries that an order must bring near the diagonal
_NEAR_SHARE, _NEAR_ROWS = 32, 2**15  # an entry is near within 1/32 of the rows, and within at most 2**15 rows
_LEVELS, _ROUNDS = 3, 16
_EARLY_ROUND = 4  # the labels of this round still tell the parts of a large community apart
_SAMPLES_EACH_ROW = 3
_LEAST_WINDOW, _MOST_WINDOW = 256, 2**14


_FOUND = WeakKeyDictionary[Csr, tuple[CommunityOrder | None, float]]()  # on the host, so that they pin no GPU memory


def communities(device: Device, matrix: Csr) -> tuple[CommunityOrder | None, float]:
    """Returns the order by communities, or None if it gains too little, and the microseconds that the search took.

    The matrix is on the device. Call it inside `device.setup`.
    """
    if matrix not in _FOUND:
        started = time.perf_counter()
        found = _search(device, matrix) if matrix.nnz and matrix.shape[0] == matrix.shape[1] else None
        _FOUND[matrix] = found, (time.perf_counter() - started) * 1e6
    found, time_us = _FOUND[matrix]
    return found and CommunityOrder(*map(device.xp.asarray, found)), time_us


def _search(device: Device, matrix: Csr) -> CommunityOrder | None:
    xp, nodes = device.xp, matrix.shape[0]
    count = min(matrix.nnz, _SAMPLES_EACH_ROW * nodes)
    stride = matrix.nnz // count
    entries = (xp.arange(count) * matrix.nnz // count + random_integers(xp, count, stride, "edges")).astype("int32")
    sources = (xp.searchsorted(matrix.indptr, entries, side="right") - 1).astype("int32")
    targets = matrix.indices[entries]

    order = cluster = xp.arange(nodes, dtype="int32")
    for level in range(_LEVELS):
        graph = (
            _between(device, nodes, cluster[sources], cluster[targets]) if level else (matrix.indptr, matrix.indices)
        )
        early, cluster = (labels[cluster] for labels in _spread(device, *graph))
        order = order[xp.argsort((cluster.astype("int64") << 32 | early)[order], kind="stable")]
        if not level:
            finest = cluster

    places, near = inverse_of(order).astype("int32"), min(_NEAR_ROWS, nodes // _NEAR_SHARE)
    gained = (abs(places[sources] - places[targets]) <= near).sum() - (abs(sources - targets) <= near).sum()
    if int(gained) < MIN_GAIN * count:
        return None
    is_first = run_starts(finest[order])
    starts = xp.flatnonzero(is_first)[xp.cumsum(is_first) - 1][places]
    windows = (places - (places - starts) % _MOST_WINDOW) // _LEAST_WINDOW  # small communities share one
    return CommunityOrder(to_host(order), to_host(windows.astype("int32")))


def _between(device: Device, nodes: int, sources: Array, targets: Array) -> tuple[Array, Array]:
    """The CSR arrays of the edges that leave their cluster."""
    xp, leaves = device.xp, sources != targets
    sources, targets = sources[leaves], targets[leaves]
    rising = xp.argsort(sources, kind="stable")
    return xp.searchsorted(sources[rising], xp.arange(nodes + 1, dtype="int32")).astype("int32"), targets[rising]


def _spread(device: Device, starts: Array, neighbours: Array) -> tuple[Array, Array]:
    """Runs label propagation. Returns each node's label after a few rounds, and at the end."""
    nodes = len(starts) - 1
    vote = setup_kernel(device, "vote", nodes // THREADS + 1, 2, 4)
    labels, spare = device.xp.arange(nodes, dtype="int32"), device.xp.empty(nodes, "int32")
    for turn in range(_ROUNDS):
        vote(nodes, turn, *map(device.address, (starts, neighbours, labels, spare)))
        labels, spare = spare, labels
        if turn == _EARLY_ROUND:
            early = labels.copy()
    return early, labels
