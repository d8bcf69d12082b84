"""The cost model: a kernel's time from the bytes that it moves and from its longest serial stretch."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from autotune_lib.gpu.driver import Gpu
from autotune_lib.matrix.csr import Csr
from autotune_lib.ops import OPERATIONS
from autotune_lib.ops.case import Case
from autotune_lib.programs.problem import Problem
from autotune_lib.specs.space import Space
from autotune_lib.specs.spec_variables import L2_BYTES
from autotune_lib.specs.table import Table

# Rounded from a least-squares fit to the H100's recordings. Rates are in bytes a microsecond for each multiprocessor.
_MEMORY_RATE, _CACHE_RATE = 23_000, 60_000
_H100_L2_BYTES, _H100_USABLE_BYTES, _H100_MULTIPROCESSORS = 50 * 2**20, 39_600_000, 132
LAUNCH_US, _STEP_US = 2.0, 0.25
_LEFT_BY_AN_ORDER, _MANY_MISSES = 0.15, 0.3  # the share of misses left after reordering; a high miss rate
_LONG_CALL_US = 250  # modelled without cache misses, which may double the time


def _cache_bytes(variables: Mapping[str, float]) -> float:
    """The part of L2 that operands can count on. A record without its size is taken to be of a card like the H100."""
    if size := variables.get(L2_BYTES):
        return _H100_USABLE_BYTES * size / _H100_L2_BYTES
    return _H100_USABLE_BYTES * variables["multiprocessors"] / _H100_MULTIPROCESSORS


def miss_share(variables: Mapping[str, float], slab_bytes: Any) -> Any:
    """Returns the share of gathers that miss L2, if a pass reads `slab_bytes` of each row.

    Rows that run at the same time reach no more columns than the matrix has diagonals.
    """
    diagonals = variables.get("dia_padding", 0) * variables["nnz"] / max(1, variables["rows"])
    reach_bytes = np.maximum(1, min(variables["cols"], diagonals) * slab_bytes)
    return np.maximum(0, 1 - _cache_bytes(variables) / reach_bytes)


def _time_us(op: str, variables: Mapping[str, float], matrix_bytes: Any, gathers: Any, steps: Any, misses: Any) -> Any:
    """Returns the modelled time. It avoids NumPy's functions, which would slow the first call on every matrix."""
    operand_bytes, gather_bytes = OPERATIONS[op].traffic(variables)
    streamed = (matrix_bytes + operand_bytes) / variables["multiprocessors"]
    overflows = streamed > _cache_bytes(variables) / variables["multiprocessors"]
    streaming_us = streamed / (_CACHE_RATE + overflows * (_MEMORY_RATE - _CACHE_RATE))
    gathered = gathers * gather_bytes / variables["multiprocessors"]
    gathering_us = gathered * ((1 - misses) / _CACHE_RATE + misses / _MEMORY_RATE)
    return LAUNCH_US + (streaming_us**2 + gathering_us**2 + (steps * _STEP_US) ** 2) ** 0.5


def time_from_terms(space: Space, terms: Iterable[Any]) -> Any:
    """Models the time from the values of the spec's `cost.terms`: numbers for one configuration, or arrays for many."""
    matrix_bytes, gathers, steps, slab_bytes, reorders = terms
    misses = miss_share(space.variables, slab_bytes) * np.where(reorders, _LEFT_BY_AN_ORDER, 1)
    return _time_us(space.spec.file.operation, space.variables, matrix_bytes, gathers, steps, misses)


def modelled_us(table: Table) -> np.ndarray:
    return time_from_terms(table.space, table.evaluate(*table.space.spec.file.cost.terms))


def unformatted_us(case: Case, matrix: Csr, gpu: Gpu) -> float:
    """A call's time on the CSR arrays as they are."""
    variables = case.variables({"rows": matrix.shape[0], "cols": matrix.shape[1], "nnz": matrix.nnz}, gpu)
    matrix_bytes = matrix.nnz * (4 + variables["weighted"] * variables["value_bytes"])
    return float(_time_us(case.op, variables, matrix_bytes, matrix.nnz, 1, 0))


def is_long(problem: Problem) -> bool:
    """Whether a call takes so long that a few of them pay for finding communities and timing other kernels."""
    return unformatted_us(problem.case, problem.matrix, problem.device.gpu) >= _LONG_CALL_US


def overflows_cache(problem: Problem) -> bool:
    """Whether many gathers of whole rows would miss L2."""
    return bool(
        miss_share(problem.variables, problem.case.heads * problem.case.width * problem.variables["value_bytes"])
        > _MANY_MISSES
    )
