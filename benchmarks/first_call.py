"""How long it takes from a CuPy CSR matrix to a first call's finished result, and to an estimated plan."""

import multiprocessing
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib import import_module
from types import ModuleType

import numpy as np

import autotune_lib as at
from autotune_lib.campaign.config import Campaign
from autotune_lib.campaign.inputs import inputs_of
from autotune_lib.campaign.summary import label
from autotune_lib.gpu.device import Device
from autotune_lib.gpu.driver import visible_gpus
from autotune_lib.matrix.csr import Csr
from autotune_lib.ops import OPERATIONS
from autotune_lib.ops.case import Case
from benchmarks.left_out import Line, each_left_out, no_decisions

_REPEATS, _MOST_ENTRIES = 7, 1_100_000
_PLANNED = ("spmv", "spmm", "sddmm")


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


def _times_ms(xp: ModuleType, matrix: Csr, case: Case, call: Callable[..., object]) -> list[float]:
    """Times `call` with a new `SparseMatrix` and the case's inputs, and includes the making of that matrix."""
    operation, times, wait = OPERATIONS[case.op], [], (lambda: None) if xp is np else xp.cuda.Device().synchronize
    sparse = import_module("scipy.sparse" if xp is np else "cupyx.scipy.sparse")
    arrays = (matrix.values_as("float32"), matrix.indices, matrix.indptr)
    native = sparse.csr_matrix(tuple(map(xp.asarray, arrays)), matrix.shape)
    shapes = zip(operation.arrays, operation.shapes(matrix, case), strict=True)
    operands = [xp.ones(shape, case.dtype) for operand, shape in shapes if shape and operand.role == "input"]
    for _ in range(1 + _REPEATS):
        wait()
        started = time.perf_counter()
        call(at.SparseMatrix(native), *operands)
        wait()
        times.append(round((time.perf_counter() - started) * 1e3, 2))
    return times


def plans(device: Device, campaign: Campaign) -> Iterator[Line]:
    """Times `at.plan` in `estimate` mode, with each matrix left out of the database.

    `plan_ms` is the median after a first plan, which compiles the kernel and reads the nearest records.
    """
    for name, loaded, database in each_left_out(device, campaign):
        with device.setup():
            matrix = campaign.as_measured(loaded)
        for use, dtype, width in (each for each in campaign.requests() if each[0].op in _PLANNED):
            case = OPERATIONS[use.op].case(matrix, use.request(dtype, width))
            with device.current(), at.options(mode="estimate", database=database):
                times = _times_ms(device.xp, matrix, case, partial(at.plan, case.op))
            line = {"gpu": device.gpu.model, "matrix": name, "op": case.op, "nnz": matrix.nnz, "case": label(case)}
            yield line | {"origin": "measured", "plan_ms": statistics.median(times[1:])}


def first_calls(xp: ModuleType, matrix: Csr, case: Case) -> Line:
    """`new_process_ms` is the very first, and `setup_ms` the median of the later ones, each on a new matrix."""
    times = _times_ms(xp, matrix, case, getattr(at, case.op))
    figures = {"setup_ms": statistics.median(times[1:]), "new_process_ms": times[0]}
    return {"op": case.op, "nnz": matrix.nnz, "case": label(case), "origin": "measured", **figures}
