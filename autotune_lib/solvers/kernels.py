"""The kernels of a solve: the method's sweeps, and the products of its matrix and its preconditioner."""

from collections.abc import Callable
from typing import Any, NamedTuple

from autotune_lib.matrix.csr import Array
from autotune_lib.ops.krylov import Multiply, Precondition
from autotune_lib.ops.sparse import Request
from autotune_lib.runtime.state import MatrixState
from autotune_lib.solvers.operator_launches import OperatorKernels
from autotune_lib.solvers.served import ServedKernel, Setting
from autotune_lib.solvers.task import Task

_CALLED_US = 50  # about what a call of the user's function and the wait for its result take
# An operator runs inside the program, or is a function of one vector that the host calls.
Applied = OperatorKernels | Callable[[Any], Any]


class Operators(NamedTuple):
    system: Applied
    preconditioner: Applied | None = None
    inverse_diagonal: Array | None = None  # in place of a preconditioner


def inner_products(task: Task, kind: type[Multiply | Precondition]) -> set[int]:
    """The numbers of inner products that follow such actions in a step."""
    return {each.inner_products for each in task.method.step(task.recipe, 0) if isinstance(each, kind)}


class SolveKernels:
    def __init__(self, state: MatrixState, task: Task, request: Request, setting: Setting, given: Operators) -> None:
        """The sweeps are chosen for the rows of the matrix in `state`."""
        self.device, self.case, self.operators = setting.device, task.method.case(state.matrix, request), given
        self.task = task
        self._own = [each for each in given[:2] if isinstance(each, OperatorKernels)]
        called = sum(each is not None for each in given[:2]) - len(self._own)
        self.calls_the_host, self.has_long_steps = called > 0, any(each.is_long for each in self._own)
        self.product_us = sum(each.time_us for each in self._own) + called * _CALLED_US
        self.sweeps = ServedKernel(state, self.case, setting, self.product_us, set())
        self.is_large = self.sweeps.is_large or self.has_long_steps

    def expect(self, stream: int, products: float) -> None:
        """Tells the ladders roughly how many products are left. Those of a long operator climb only between solves."""
        if not products:
            self.sweeps.expect(stream, 0)
        for each in self._own:
            if not (each.is_long and products):
                each.expect(stream, products)

    def count(self, products: float) -> None:
        self.sweeps.count(products)
        for each in self._own:
            each.count(products)
