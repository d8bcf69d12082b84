"""How long it takes from a CuPy CSR matrix to a first call's finished result."""

import multiprocessing
import statistics
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from types import ModuleType

import numpy as np

import autotune_lib as at
from autotune_lib.campaign.config import Campaign
from autotune_lib.campaign.inputs import inputs_of
from autotune_lib.campaign.summary import label
from autotune_lib.gpu.driver import visible_gpus
from autotune_lib.matrix.csr import Csr
from autotune_lib.ops import OPERATIONS
from autotune_lib.ops.case import Case
from benchmarks.left_out import Line, no_decisions

_REPEATS, _MOST_ENTRIES = 7, 1_100_000


def measure(gpu: int, campaign: Campaign) -> Iterator[Line]:
    """Each operation gets a new process. Others have gone before, only to fill the binary cache."""
    loaded = ((source.name, campaign.as_measured(source.load(np))) for source in inputs_of(campaign))
    matrices = {name: matrix for name, matrix in loaded if matrix.nnz <= _MOST_ENTRIES}
    calls = [
        [
            (name, matrix, OPERATIONS[use.op].case(matrix, use.request(dtype, width)))
            for name, matrix in matrices.items()
        ]
        for use, dtype, width in campaign.requests()
    ]
    spawning = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(mp_context=spawning) as pool:
        list(
            pool.map(
                _in_a_new_process, *zip(*((gpu, each[part::3]) for each in calls for part in range(3)), strict=True)
            )
        )
    for each in calls:
        with ProcessPoolExecutor(1, spawning) as pool:
            lines = pool.submit(_in_a_new_process, gpu, each).result()
        yield from ({"gpu": visible_gpus()[gpu].model} | line for line in lines)


def _in_a_new_process(gpu: int, calls: Sequence[tuple[str, Csr, Case]]) -> list[Line]:
    import cupy

    with cupy.cuda.Device(gpu), no_decisions():
        lines = [{"matrix": name} | first_calls(cupy, matrix, case) for name, matrix, case in calls]
    return [line | {"new_process_ms": None} if place else line for place, line in enumerate(lines)]


def first_calls(xp: ModuleType, matrix: Csr, case: Case) -> Line:
    """`new_process_ms` is the very first, and `setup_ms` the median of the later ones. Each makes a new matrix."""
    operation, times, wait = OPERATIONS[case.op], [], (lambda: None) if xp is np else xp.cuda.Device().synchronize
    sparse = import_module("scipy.sparse" if xp is np else "cupyx.scipy.sparse")
    arrays = (matrix.values_as("float32"), matrix.indices, matrix.indptr)
    native = sparse.csr_matrix(tuple(map(xp.asarray, arrays)), matrix.shape)
    shapes = zip(operation.arrays, operation.shapes(matrix, case), strict=True)
    operands = [xp.ones(shape, case.dtype) for operand, shape in shapes if shape and operand.role == "input"]
    for _ in range(1 + _REPEATS):
        wait()
        started = time.perf_counter()
        getattr(at, case.op)(at.SparseMatrix(native), *operands)
        wait()
        times.append(round((time.perf_counter() - started) * 1e3, 2))
    figures = {"setup_ms": statistics.median(times[1:]), "new_process_ms": times[0]}
    return {"op": case.op, "nnz": matrix.nnz, "case": label(case), "origin": "measured", **figures}
