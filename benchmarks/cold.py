"""What a program waits for when no kernel has ever been compiled: its first result, and its longest later call."""

import multiprocessing
import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any
from unittest import mock

import numpy as np

import autotune_lib as at
from autotune_lib.campaign.config import Campaign
from autotune_lib.campaign.inputs import inputs_of
from autotune_lib.gpu.driver import visible_gpus
from autotune_lib.matrix.csr import Csr
from benchmarks.left_out import Line, no_decisions

_WIDTH, _LATER_S = 128, 12

Job = Callable[[], Any]


def _native(xp: ModuleType, matrix: Csr, values: np.ndarray) -> Any:
    sparse = import_module("scipy.sparse" if xp is np else "cupyx.scipy.sparse")
    return sparse.csr_matrix(tuple(map(xp.asarray, (values, matrix.indices, matrix.indptr))), matrix.shape)


def _spmm(xp: ModuleType, matrix: Csr) -> Job:
    native, x = _native(xp, matrix, matrix.values_as("float32")), xp.ones((matrix.shape[1], _WIDTH), "float32")
    A = cache(lambda: at.SparseMatrix(native))  # made in the first call
    return lambda: A() @ x


def _solve(xp: ModuleType, matrix: Csr) -> Job:
    """The graph's Laplacian plus the identity."""
    rows = matrix.entry_rows()
    values = np.where(rows == matrix.indices, matrix.row_lengths()[rows], -1.0)
    native, b = _native(xp, matrix, values), xp.asarray(np.cos(np.arange(matrix.shape[0])))
    A = cache(lambda: at.SparseMatrix(native))
    return lambda: at.linalg.cg(A(), b, rtol=1e-8)


def _gat_step(xp: ModuleType, matrix: Csr) -> Job:
    """Plain PyG takes a step first, so that torch's own start-up is not counted."""
    import torch

    from benchmarks.training.models import Recipe, new_model, random_data, step_of

    place = "cpu" if xp is np else "cuda"
    edge_index = torch.tensor(np.stack([matrix.indices, matrix.entry_rows()]), dtype=torch.int64, device=place)
    x, labels = random_data(matrix.shape[0], place)
    plain, step = (step_of(new_model(Recipe("looped_gat", 2), is_ours, place)) for is_ours in (False, True))
    plain(x, edge_index, labels)
    return lambda: step(x, edge_index, labels)


JOBS = {"spmm": _spmm, "solve": _solve, "gat_step": _gat_step}


def waits(xp: ModuleType, job: str, matrix: Csr, later_s: float = _LATER_S) -> Line:
    call, wait = JOBS[job](xp, matrix), (lambda: None) if xp is np else xp.cuda.get_current_stream().synchronize
    wait()
    ends = [time.perf_counter()]
    while len(ends) < 3 or ends[-1] < ends[1] + later_s:
        call(), wait()
        ends.append(time.perf_counter())
    first_ms, *later_ms = (np.diff(ends) * 1e3).round(3).tolist()
    longest = sorted(range(len(later_ms)), key=later_ms.__getitem__, reverse=True)[:5]
    return {
        **{"job": job, "nnz": matrix.nnz, "first_ms": first_ms, "longest_later_ms": later_ms[longest[0]]},
        **{"usual_ms": round(float(np.median(later_ms)), 3), "longest_calls": {n + 2: later_ms[n] for n in longest}},
    }


def _in_a_new_process(gpu: int, job: str, matrix: Csr) -> Line:
    import cupy

    with cupy.cuda.Device(gpu):
        return waits(cupy, job, matrix)


def measure(gpu: int, campaign: Campaign) -> Iterator[Line]:
    """The campaign's matrices must be symmetric, with a whole diagonal."""
    for source in inputs_of(campaign):
        matrix = campaign.as_measured(source.load(np))
        for job in JOBS:
            with (
                no_decisions() as empty,
                mock.patch.dict(os.environ, CUPY_CACHE_DIR=str(empty / "cupy"), CUDA_CACHE_PATH=str(empty / "driver")),
                ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool,
            ):
                line = pool.submit(_in_a_new_process, gpu, job, matrix).result()
            yield {"gpu": visible_gpus()[gpu].model, "matrix": source.name, "origin": "measured"} | line
