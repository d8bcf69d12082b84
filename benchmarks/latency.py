"""How long a first call takes, from a matrix on the host to the finished result, in new processes."""

import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from unittest import mock

import numpy as np

import autotune_lib as at
from autotune_lib.api.sparse_matrix import wrap
from autotune_lib.campaign.config import Campaign
from autotune_lib.campaign.inputs import inputs_of
from autotune_lib.campaign.summary import label, table
from autotune_lib.gpu.device import open_device
from autotune_lib.matrix.csr import Csr
from autotune_lib.ops import OPERATIONS
from autotune_lib.ops.case import Case
from autotune_lib.ops.dense import DenseOperation
from autotune_lib.runtime.options import Mode
from benchmarks.left_out import Line, no_decisions

_FIGURES = ("empty_cache_ms", "new_process_ms", "first_result_ms", "probe_ms")
_REPEATS = 5


def measure(gpu: int, campaign: Campaign) -> Iterator[Line]:
    for source in inputs_of(campaign):
        matrix = campaign.as_measured(source.load(np))
        for case in campaign.cases(matrix):
            if campaign.includes(case.op, case.dtype):
                with (
                    tempfile.TemporaryDirectory() as binaries,
                    mock.patch.dict(os.environ, CUPY_CACHE_DIR=binaries, CUDA_CACHE_PATH=binaries),
                ):
                    cold, warm = (_in_new_process(gpu, matrix, case, repeats) for repeats in (0, _REPEATS))
                line = {"matrix": source.name, "case": label(case), "nnz": matrix.nnz, "origin": "measured"}
                yield line | {"empty_cache_ms": cold["new_process_ms"]} | warm


def _in_new_process(gpu: int, matrix: Csr, case: Case, repeats: int) -> Line:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_first_calls, gpu, matrix, case, repeats).result()


def _first_calls(gpu: int, matrix: Csr, case: Case, repeats: int) -> Line:
    import cupy

    cupy.cuda.Device(gpu).use()
    operands = [cupy.asarray(np.ones(shape, case.dtype)) for shape in _input_shapes(matrix, case)]

    def first_ms(mode: Mode) -> float:
        with no_decisions(), at.options(mode=mode):
            started = time.perf_counter()
            getattr(at, case.op)(wrap(matrix), *operands)
            cupy.cuda.Device().synchronize()
            return round((time.perf_counter() - started) * 1e3, 1)

    line: Line = {"new_process_ms": first_ms("auto"), "gpu": open_device(gpu).gpu.model}
    if repeats:
        line["first_result_ms"] = statistics.median(first_ms("auto") for _ in range(repeats))
        first_ms("probe")  # compiles the shortlist
        line["probe_ms"] = statistics.median(first_ms("probe") for _ in range(repeats))
    return line


def _input_shapes(matrix: Csr, case: Case) -> list[tuple[int, ...]]:
    operation = OPERATIONS[case.op]
    if not isinstance(operation, DenseOperation):
        return [matrix.shape[1:]]
    return [shape for operand in operation.operands[:-1] if (shape := operand.shape(matrix, case))]


def summarise(lines: Sequence[Line]) -> str:
    rows = [[line["matrix"], line["case"], *(str(line[name]) for name in _FIGURES)] for line in lines]
    return "\n".join(table(("measured", "case", *_FIGURES), rows))
