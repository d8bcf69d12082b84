"""The clustered row orders of a matrix, each worked out once for all the formats that use it."""

import time
from weakref import WeakKeyDictionary

import numpy as np

from autotune_lib.matrix.clustering import cluster_order
from autotune_lib.matrix.csr import Array, Csr, to_host
from autotune_lib.matrix.formats.stored import Unsuitable

USUAL_SIMILARITY = 30
_ORDERS = WeakKeyDictionary[Csr, dict[int, tuple[np.ndarray, float]]]()  # on the host, so that they pin no GPU memory


def row_order(matrix: Csr, similarity: int) -> tuple[Array, float]:
    """The row order, and the microseconds that clustering took. `similarity` is in percent, and 0 keeps the order."""
    if not similarity:
        return matrix.xp.arange(matrix.shape[0]), 0.0
    order, time_us = clustered(matrix, similarity)
    return matrix.xp.asarray(order), time_us


def clustered(matrix: Csr, similarity: int) -> tuple[np.ndarray, float]:
    """Like `row_order`, but the order is a NumPy array and `similarity` must be above 0."""
    known = _ORDERS.setdefault(matrix, {})
    if similarity not in known:
        started = time.perf_counter()
        try:
            order = to_host(cluster_order(matrix, similarity / 100))
        except MemoryError:
            raise Unsuitable("there is no memory to cluster the rows") from None
        known[similarity] = order, (time.perf_counter() - started) * 1e6
    return known[similarity]
