"""cusparseSpMVOp, which newer versions of cuSPARSE have beside their usual SpMV. nvmath has no bindings for it."""

import ctypes
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from autotune_lib.gpu import cusparse
from autotune_lib.programs.bound import Bound
from autotune_lib.programs.problem import Problem
from autotune_lib.programs.program import Program, RoutineNode

_ALGORITHMS = {"cusparse_spmv_op_alg1": 1, "cusparse_spmv_op_alg2": 2}


def _call(name: str, *arguments: Any) -> None:
    function = getattr(ctypes.CDLL("libcusparse.so.12"), f"cusparseSpMVOp{name}", None)
    if not function or function(*(ctypes.c_void_p(each) if isinstance(each, int) else each for each in arguments)):
        raise cusparse.Unsupported(f"cusparseSpMVOp{name} is missing, or has failed")


class _SpmvOp(cusparse.Routine):
    def __init__(self, problem: Problem, algorithm: int) -> None:
        device, matrix, dtype = problem.device, problem.matrix, problem.case.dtype
        self._arrays = [problem.device_matrix.array(name, dtype) for name in ("row_starts", "columns", "values")]
        described = cusparse.describe_matrix(
            "csr", (*matrix.shape, matrix.nnz), [*map(device.address, self._arrays)], dtype
        )
        super().__init__(device, described, dtype)
        self._y, self._x = map(self._vector, matrix.shape)
        operands = (0, described, self._x, self._y, self._y, cusparse.DATA_TYPES[dtype], algorithm)
        size, description, plan = ctypes.c_size_t(), ctypes.c_void_p(), ctypes.c_void_p()
        self._cusparse.set_stream(self._handle, device.stream)
        _call("_bufferSize", self._handle, *operands, ctypes.byref(size))
        self.buffer = device.zeros(size.value)
        _call("_createDescr", self._handle, ctypes.byref(description), *operands, device.address(self.buffer))
        self._destructors.insert(0, (partial(_call, "_destroyDescr"), description.value or 0))
        _call("_createPlan", self._handle, description, ctypes.byref(plan), 0, 0)
        self._destructors.insert(0, (partial(_call, "_destroyPlan"), plan.value or 0))
        self._function = partial(_call, "")
        self._arguments = (self._handle, plan, self._alpha, self._beta, self._x, self._y, self._y)

    _point_at = cusparse.Spmv._point_at


def bound_algorithms(problem: Problem) -> Iterator[tuple[str, Bound]]:
    """Those that this cuSPARSE has, and that take the matrix. Call it inside `device.setup`."""
    slots = problem.operation.coded_slots(problem.case)
    for name, algorithm in _ALGORITHMS.items() if problem.case.op == "spmv" and problem.device.xp is not np else ():
        with suppress(cusparse.Unsupported):
            node = RoutineNode(partial(lambda routine: routine, _SpmvOp(problem, algorithm)), [*slots])
            yield name, Bound(problem.device, Program(problem.device, slots, [node]))
