"""How long a first call takes, from a CuPy CSR matrix to the finished result."""

import multiprocessing
import statistics
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module

import numpy as np

import autotune_lib as at
from autotune_lib.campaign.config import Campaign
from autotune_lib.campaign.inputs import inputs_of
from autotune_lib.campaign.summary import label, table
from autotune_lib.gpu import device as devices
from autotune_lib.matrix.csr import Csr
from autotune_lib.ops import OPERATIONS
from autotune_lib.ops.case import Case
from benchmarks.left_out import Line, no_decisions

_FIGURES = ("setup_ms", "new_process_ms")
_REPEATS = 7


def measure(gpu: int, campaign: Campaign) -> Iterator[Line]:
    """Each case runs in two new processes, of which the first only fills the binary cache."""
    for source in inputs_of(campaign):
        matrix = campaign.as_measured(source.load(np))
        for case in (case for case in campaign.cases(matrix) if campaign.includes(case.op, case.dtype)):
            for _ in range(2):
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                    times = pool.submit(first_calls, gpu, matrix, case).result()
            yield {"op": case.op, "matrix": source.name, "nnz": matrix.nnz, "case": label(case)} | times


def first_calls(gpu: int, matrix: Csr, case: Case) -> Line:
    """`new_process_ms` is the process's first, and `setup_ms` the median of the later ones."""
    device, operation, times = devices.open_device(gpu), OPERATIONS[case.op], []
    xp, shapes = device.xp, zip(operation.arrays, operation.shapes(matrix, case), strict=True)
    with device.current(), no_decisions():
        sparse = import_module("scipy.sparse" if xp is np else "cupyx.scipy.sparse")
        arrays = (matrix.values_as("float32"), matrix.indices, matrix.indptr)
        native = sparse.csr_matrix(tuple(map(xp.asarray, arrays)), matrix.shape)
        operands = [xp.ones(shape, case.dtype) for operand, shape in shapes if shape and operand.role == "input"]
        for _ in range(1 + _REPEATS):
            device.synchronize()
            started = time.perf_counter()
            getattr(at, case.op)(at.SparseMatrix(native), *operands)
            device.synchronize()
            times.append(round((time.perf_counter() - started) * 1e3, 2))
    figures = {"setup_ms": statistics.median(times[1:]), "new_process_ms": times[0]}
    return {"gpu": device.gpu.model, "origin": "measured", **figures}


def summarise(lines: Sequence[Line]) -> str:
    rows = [[line["matrix"], line["case"], *(str(line[name]) for name in _FIGURES)] for line in lines]
    return "\n".join(table(("measured", "case", *_FIGURES), rows))
