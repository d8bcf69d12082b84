"""Plans for a matrix whose values are a frozen torch Parameter, which may be edited or unfrozen at any time."""

from collections.abc import Callable
from functools import partial
from typing import Any, Generic, TypeVar

from autotune_lib.api.sparse_matrix import SparseMatrix
from autotune_lib.gpu.arrays import library_of
from autotune_lib.runtime.plan import Plan
from autotune_lib.selection.options import current_options, using

T = TypeVar("T")


def maker_like(array: Any) -> Callable[[], Any]:
    """Returns a function that allocates an array of the same library, dtype and shape, without holding `array`."""
    library = library_of(array, "an operand")
    return partial(library.empty, library.empty(array, (1,)), tuple(library.view(array).shape))


class Following(Generic[T]):
    """Caches `make(matrix)`, and makes it again when the matrix's values change.

    `call` names the public function that gives a gradient, for the error that is raised if the values need one.
    """

    def __init__(self, A: SparseMatrix, call: str, make: Callable[[SparseMatrix], T]) -> None:
        self.matrix, self._call, self._make, self.options = A, call, make, current_options()
        self._known = (constant := self._constant()), make(constant)

    def _constant(self) -> SparseMatrix:
        if self.matrix._learned is not None:
            self.matrix._learned.refuse_plan(self._call)
        return self.matrix._constant()

    def __call__(self) -> tuple[SparseMatrix, T]:
        """Returns a matrix with a copy of the present values, and the result of `make` for that matrix."""
        if (constant := self._constant()) is not (known := self._known)[0]:
            with using(self.options):
                known = self._known = constant, self._make(constant)
        return known


class FollowingPlan(Plan):
    """Forwards to the plan for the matrix's present values."""

    def __init__(self, following: Following[Plan]) -> None:
        self._following = following

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_following")()[1], name)

    def __call__(self, /, *operands: Any, **named: Any) -> Any:
        return self._following()[1](*operands, **named)
