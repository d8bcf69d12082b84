"""What multigrid costs, in steps of a solve with Jacobi's preconditioner. The numbers are estimates from an H100."""

import math

from autotune_lib.matrix.csr import Csr

_STEP_US, _BYTES_EACH_US, _ENTRY_BYTES, _ROW_BYTES = 8, 2.6e6, 10, 90  # of a step with Jacobi
_HOST_SLOWDOWN = 400
_COARSENING, _COARSEST_ROWS, _USUAL_ROW = 8, 100, 7
# Beside what grows with the matrix, each level has a fixed time for its set-up, and for its launches in a solve.
_SETTING_UP_STEPS, _LEVEL_US = 150, 7000
_SOLVING_STEPS, _LAUNCHES_US = 90, 700


def multigrid_steps(matrix: Csr, is_on_host: bool) -> tuple[float, float]:
    """Returns the steps that take as long as the set-up, and as a solve."""
    moving_us = (_ENTRY_BYTES * matrix.nnz + _ROW_BYTES * matrix.shape[0]) / _BYTES_EACH_US
    moving_us *= _HOST_SLOWDOWN if is_on_host else 1
    levels, step_us = 1 + math.log(max(1, matrix.shape[0] / _COARSEST_ROWS), _COARSENING), _STEP_US + moving_us
    moving_us *= math.sqrt(max(1, matrix.nnz / matrix.shape[0] / _USUAL_ROW))  # longer rows have denser transfers
    return (
        (_SETTING_UP_STEPS * moving_us + _LEVEL_US * levels) / step_us,
        (_SOLVING_STEPS * moving_us + _LAUNCHES_US * levels) / step_us,
    )
