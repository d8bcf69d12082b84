"""Makes an operation's torch operator, and its gradient, from its declaration.

The operator takes the matrix, the operation's input arrays, its numbers, and its reduction or score if it has one.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from autotune_lib.api.stored_matrix import MatrixRef
from autotune_lib.integrations.torch.handles import Handle, Matrix
from autotune_lib.integrations.torch.operator import Gradients, Operator, Wanted, all_operands
from autotune_lib.ops import OPERATIONS, PLANNED
from autotune_lib.ops.operation import Operand
from autotune_lib.ops.sparse import MATRIX_AXES, Adjoint, SparseOperation


def _inputs(operation: SparseOperation) -> list[Operand]:
    return [each for each in operation.arrays if each.role == "input"]


def _outputs(operation: SparseOperation) -> list[Operand]:
    return [operation.arrays[place] for place in operation.written]


@cache
def _parameters(operation: SparseOperation) -> dict[str, str]:
    """Maps the name of each of the operator's parameters to its type in torch's schemas."""
    arrays = {each.name: "Tensor?" if each.is_optional else "Tensor" for each in _inputs(operation)}
    kind = {operation.kind_name: "str"} if operation.kind_name else {}
    return arrays | {each.name: "float?" for each in operation.numbers} | kind


def _schema(operation: SparseOperation) -> str:
    return ", ".join(f"{kind} {name}" for name, kind in _parameters(operation).items())


@cache
def _function(operation: SparseOperation) -> Callable[..., Any]:
    """Returns the operator's implementation, which takes the same arguments but is not differentiable."""
    name, outputs, arrays = operation.name, (None,) * len(operation.written), len(_inputs(operation))
    end = arrays + len(operation.numbers)

    def run(matrix: MatrixRef, *operands: Any) -> Any:
        return matrix.run(name, operands[:arrays] + outputs, operands[arrays:end], *operands[end:])

    return run


def _like(operation: SparseOperation, matrix: Handle, *operands: Any) -> Any:
    """Returns empty results for tracing. Each takes its feature sizes from the first input with matching axes."""
    found = []
    for output in _outputs(operation):
        pairs = zip(_inputs(operation), operands, strict=False)
        model, tensor = next(pair for pair in pairs if pair[0].axes[1 : len(output.axes)] == output.axes[1:])
        length = tensor.shape[0] if model.axes[0] == output.axes[0] else getattr(matrix, output.axes[0])
        features = tensor.shape[1 : tensor.dim() - len(model.axes) + len(output.axes)]
        dtypes = {"call": tensor.dtype, "entry": tensor.dtype, "sum": torch.promote_types(tensor.dtype, torch.float32)}
        found.append(
            tensor.new_empty((length, *features), dtype=dtypes.get(output.dtype) or getattr(torch, output.dtype))
        )
    return found[0] if len(found) == 1 else tuple(found)


class _Launch:
    """An adjoint, with the names of what it takes and gives."""

    def __init__(self, forward: SparseOperation, adjoint: Adjoint) -> None:
        self.operation, self._is_transposed = OPERATIONS[adjoint.op], adjoint.is_transposed
        self.sources = [adjoint.takes.get(name, name) for name in _parameters(self.operation)]
        self._outputs = [each.name for each in _outputs(self.operation)]
        names = (adjoint.gives.get(each.name, f"{each.name}_grad") for each in _inputs(forward))
        self.gives = {place: name for place, name in enumerate(names) if name in self._outputs}

    def run(self, function: Callable[..., Any], matrix: Matrix, named: dict[str, Any]) -> dict[int, Any]:
        """Adds its outputs to `named`. Returns the gradients among them, by the places of the forward operands."""
        results = function(matrix.T if self._is_transposed else matrix, *map(named.__getitem__, self.sources))
        named.update(zip(self._outputs, results if isinstance(results, tuple) else [results], strict=True))
        return {place: named[name] for place, name in self.gives.items()}


@cache
def _launches(operation: SparseOperation) -> list[_Launch]:
    return [_Launch(operation, adjoint) for adjoint in operation.adjoints]


def _named(operation: SparseOperation, grad: Tensor, operands: Sequence[Any]) -> dict[str, Any]:
    return dict(zip(_parameters(operation), operands, strict=True), grad=grad, reduce="sum")


def _by_operators(operation: SparseOperation, matrix: Matrix, wanted: Wanted, grad: Tensor, *kept: Any) -> Gradients:
    named, found = _named(operation, grad, kept), dict[int, Tensor]()
    for launch in _launches(operation):
        if any(map(wanted.__getitem__, launch.gives)):
            found |= launch.run(operator_of(launch.operation.name), matrix, named)
    return tuple(map(found.get, range(len(kept))))


def _summed_for(operand: Operand, tensor: Tensor, gradient: Tensor) -> Tensor:
    """Sums a gradient over the axis that its input lacks, because all rows, or else all heads, share that input."""
    if gradient.dim() == tensor.dim():
        return gradient
    return gradient.sum(dim=-1 if operand.axes[0] in MATRIX_AXES else 0, dtype=tensor.dtype)


@cache
def backward_operator_of(name: str) -> Operator:
    """Returns one operator that runs all of an operation's adjoints.

    It takes the result's gradient and then the forward operands. It returns a gradient for each input up to the last
    differentiable one, with an empty tensor for an absent input.
    """
    operation = OPERATIONS[name]
    inputs = _inputs(operation)[: 1 + max(place for launch in _launches(operation) for place in launch.gives)]

    def run(matrix: MatrixRef, grad: Tensor, *operands: Any) -> Any:
        named, found = _named(operation, grad.contiguous(), operands), dict[int, Tensor]()
        for launch in _launches(operation):
            found |= launch.run(_function(launch.operation), matrix, named)
        return tuple(
            grad.new_empty(0) if tensor is None else _summed_for(operand, tensor, found[place])
            for place, (operand, tensor) in enumerate(zip(inputs, operands, strict=False))
        )

    return Operator(
        f"{name}_backward", run, f"Tensor grad, {_schema(operation)}", gradients_like(len(inputs)), len(inputs)
    )


def gradients_like(count: int) -> Callable[..., tuple[Tensor, ...]]:
    def like(matrix: Handle, grad: Tensor, *operands: Any) -> tuple[Tensor, ...]:
        return tuple(grad.new_empty(0) if each is None else each.new_empty(each.shape) for each in operands[:count])

    return like


def by_backward_operator(backward: Operator, matrix: Matrix, wanted: Wanted, grad: Tensor, *operands: Any) -> Gradients:
    found = backward(matrix, grad, *operands)
    present = (None if operand is None else gradient for gradient, operand in zip(found, operands, strict=False))
    return *present, *[None] * (len(operands) - len(found))


@cache
def operator_of(name: str) -> Operator:
    """Returns the operation's torch operator. Its backward pass is the operation's adjoints, if it declares any.

    If the adjoints are all basic operations, they run as torch operators too, which gives derivatives of any order.
    """
    operation = OPERATIONS[name]
    made = Operator(name, _function(operation), _schema(operation), partial(_like, operation), len(operation.written))
    if not (launches := _launches(operation)):
        return made
    if all(launch.operation in PLANNED for launch in launches):
        is_kept = [any(name in launch.sources for launch in launches) for name in _parameters(operation)]
        made.differentiate(
            partial(_by_operators, operation),
            lambda _, *operands: [each if keeps else None for each, keeps in zip(operands, is_kept, strict=True)],
        )
    else:
        made.differentiate(partial(by_backward_operator, backward_operator_of(name)), all_operands)
    return made
