"""The two passes of SpMM's maximum or minimum under autograd. Entries that tie for a result share its gradient."""

import math
from collections.abc import Sequence
from typing import Any

from autotune_lib.matrix.csr import Array, Csr
from autotune_lib.matrix.dtypes import EPSILON, narrowed, sum_dtype, widened
from autotune_lib.ops import reference
from autotune_lib.ops.case import Case
from autotune_lib.ops.operation import Operand, Shape
from autotune_lib.ops.sparse import Request, SparseOperation, dense, per_entry
from autotune_lib.ops.spmm import Spmm, request_for, weights_of

_LEVELS = 32  # a sample's X is rounded to multiples of 1 / _LEVELS, so that some entries tie


def _products(case: Case, weights: Array, x: Array) -> Array:
    """Rounds weights * x to the result's dtype, so that a winning product equals the result exactly."""
    return widened(narrowed(weights[:, :, None].astype(x.dtype) * x, case.dtype))


def _extremes(matrix: Csr, case: Case, weights: Array, x: Array, targets: Array, sources: Array, count: int) -> Array:
    y, is_maximum = matrix.xp.zeros((count, *x.shape[1:]), x.dtype), case.has("maximum")
    y[targets] = -math.inf if is_maximum else math.inf
    for chunk in reference.chunks(matrix, case.heads * case.width):
        reference.extreme_at(y, targets[chunk], _products(case, weights[chunk], x[sources[chunk]]), is_maximum)
    return y


class _Pass(SparseOperation):
    reads_values, kind_name = True, "reduce"

    def request(self, matrix: Csr, dtype: str, shapes: Sequence[Any], kind: str) -> Request:
        return request_for(self.operands[0], matrix, dtype, shapes, kind)

    def call_shapes(self, matrix: Csr, case: Case, shapes: Sequence[Any]) -> list[Shape | None]:
        """As in SpMM, every dense array has the features of X."""
        lengths = {"rows": matrix.shape[0], "cols": matrix.shape[1]}
        return [shapes[0], shapes[1], *((lengths[each.axes[0]], *shapes[0][1:]) for each in self.arrays[2:])]

    def case(self, matrix: Csr, request: Request) -> Case:
        case = Spmm().case(matrix, request._replace(reduce="min" if request.reduce == "min" else "max"))
        return Case(self.name, case.dtype, case.variant, case.width)

    def rounding(self, matrix: Csr, case: Case, operand: Operand, expected: Array) -> Any:
        terms = matrix.row_lengths()[:, None, None] if operand.name == "X_grad" else 1
        return 8 * EPSILON[sum_dtype(case.dtype)] * terms

    def make_realistic(self, matrix: Csr, case: Case, arrays: dict[str, Array]) -> None:
        arrays["X"][...] = narrowed((widened(arrays["X"]) * _LEVELS).round() / _LEVELS, case.dtype)


class Extremes(_Pass):
    """The forward pass. Its extra output `shares` is 1 / the number of entries that tie for each result."""

    name = "extremes"
    operands = (
        *Spmm.operands,
        Operand("shares", ("rows", "heads", "width"), "sum", "output"),
    )

    def compute(self, matrix: Csr, case: Case, dtype: str, *inputs: Any) -> Sequence[Array]:
        (x, values), rows = inputs, matrix.entry_rows()
        weights = weights_of(matrix, case, values, dtype)
        y = _extremes(matrix, case, weights, x, rows, matrix.indices, matrix.shape[0])
        ties = matrix.xp.zeros(y.shape, dtype)
        for chunk in reference.chunks(matrix, case.heads * case.width):
            wins = _products(case, weights[chunk], x[matrix.indices[chunk]]) == y[rows[chunk]]
            reference.add_to_rows(ties, rows[chunk], wins.astype(dtype))
        return y, 1 / matrix.xp.maximum(ties, 1)


class ExtremesBackward(_Pass):
    """Runs on the transposed matrix, and gives the gradient of X."""

    name = "extremes_backward"
    operands = (
        dense("X", "rows"),
        per_entry("values", "given"),
        dense("Y", "cols"),
        Operand("shares", ("cols", "heads", "width"), "sum"),
        dense("grad", "cols"),
        dense("X_grad", "rows", role="output"),
    )

    def compute(self, matrix: Csr, case: Case, dtype: str, *inputs: Any) -> Sequence[Array]:
        (x, values, y, shares, grad), rows = inputs, matrix.entry_rows()
        weights, x_grad = weights_of(matrix, case, values, dtype), matrix.xp.zeros(x.shape, dtype)
        for chunk in reference.chunks(matrix, case.heads * case.width):
            targets = matrix.indices[chunk]
            wins = _products(case, weights[chunk], x[rows[chunk]]) == y[targets]
            flows = weights[chunk, :, None] * grad[targets] * shares[targets]
            reference.add_to_rows(x_grad, rows[chunk], matrix.xp.where(wins, flows, 0))
        return [x_grad]

    def make_realistic(self, matrix: Csr, case: Case, arrays: dict[str, Array]) -> None:
        """Sets Y to the forward pass's true result, since no product would equal a random Y."""
        super().make_realistic(matrix, case, arrays)
        values, x = arrays["values"], widened(arrays["X"])
        if values is not None:
            values = widened(values if matrix.order is None else values[matrix.order])
        weights = weights_of(matrix, case, values, x.dtype.name)
        y = _extremes(matrix, case, weights, x, matrix.indices, matrix.entry_rows(), matrix.shape[1])
        arrays["Y"][...] = narrowed(y, case.dtype)
