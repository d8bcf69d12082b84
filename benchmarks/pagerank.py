"""PageRank in CuPy, on its own CSR matrix and on ours. Ours is made anew from that matrix in each."""

import statistics
import time
from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any

import numpy as np

import autotune_lib as at
from autotune_lib.campaign.config import Campaign
from autotune_lib.gpu.device import open_device
from autotune_lib.matrix.csr import Array, Csr, array_module, count_each
from benchmarks.left_out import Line, each_left_out, wait_for_background

_ROUNDS = 3
_DAMPING, _MOST_STEPS = 0.85, 10_000


def _sparse(matrix: Csr) -> Any:
    return import_module("scipy.sparse" if matrix.xp is np else "cupyx.scipy.sparse")


def _timed(xp: Any, solve: Callable[[Any], Any], make: Callable[[], Any]) -> tuple[float, Any]:
    wait = (lambda: None) if xp is np else xp.cuda.Device().synchronize
    wait_for_background()
    wait()
    started, result = time.perf_counter(), solve(make())
    wait()
    return (time.perf_counter() - started) * 1e3, result


def _compared(app: str, native: Any, solve: Callable[[Any], tuple[Array, int]]) -> Line:
    """The sides take turns. A first round, which compiles and loads, is not counted."""
    xp, reused = array_module(native.data), at.SparseMatrix(native)
    sides = {"time_ms": lambda: at.SparseMatrix(native), "peer_ms": lambda: native, "solve_ms": lambda: reused}
    rounds = [{name: _timed(xp, solve, make) for name, make in sides.items()} for _ in range(1 + _ROUNDS)]
    (ours, steps), (theirs, peer_steps) = (rounds[-1][name][1] for name in ("time_ms", "peer_ms"))
    if not (difference := float(xp.linalg.norm(ours - theirs) / xp.linalg.norm(theirs))) < 1e-4:
        raise ValueError(f"the results of {app} differ by {difference:.1e}")
    times = {name: round(statistics.median(each[name][0] for each in rounds[1:]), 2) for name in sides}
    return {"app": app, "nnz": int(native.nnz), "peer": "cupy_csr", **times, "steps": steps, "peer_steps": peer_steps}


def pagerank(matrix: Csr) -> Line:
    """Row i has the links into i. The loop is that of examples/pagerank.py."""
    xp, count = matrix.xp, matrix.shape[0]
    native = _sparse(matrix).csr_matrix((xp.ones(matrix.nnz), matrix.indices, matrix.indptr), matrix.shape)
    degrees = count_each(matrix.indices, count)
    shares = _DAMPING / xp.where(degrees > 0, degrees, xp.inf)

    def solve(A: Any) -> tuple[Array, int]:
        ranks = xp.full(count, 1 / count)
        for step in range(1, _MOST_STEPS):
            passed = A @ (ranks * shares)
            previous, ranks = ranks, passed + (1 - passed.sum()) / count
            if step % 10 == 0 and abs(ranks - previous).sum() < 1e-9:
                break
        return ranks, step

    return _compared("pagerank", native, solve)


def measure(gpu: int, campaign: Campaign) -> Iterator[Line]:
    device = open_device(gpu)
    for name, matrix, database in each_left_out(device, campaign):
        device.xp.get_default_memory_pool().free_all_blocks()
        with at.options(database=database):
            line = pagerank(matrix)
        yield {"gpu": device.gpu.model, "matrix": name, "origin": "measured"} | line
