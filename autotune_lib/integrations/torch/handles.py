"""How a torch operator takes a matrix: as the fields of a `Handle`, which come before its operands.

An operator keeps no tensor that it has allocated, because torch.compile's CUDA graphs refuse that.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from autotune_lib.api.stored_matrix import StoredMatrix, find
from autotune_lib.integrations.torch.operator import Operator
from autotune_lib.ops import OPERATIONS
from autotune_lib.runtime.planner import Planner
from autotune_lib.selection.options import Options, current_options, using


class Handle(NamedTuple):
    key: int | str  # a stored matrix's, or ON_TICKET
    is_transposed: bool
    rows: int
    cols: int
    nnz: int  # with ON_TICKET, only if an operand has that length
    ticket: Tensor | None  # see `ticket_for`

    @property
    def T(self) -> "Handle":
        return Handle(self.key, not self.is_transposed, self.cols, self.rows, self.nnz, self.ticket)


ON_TICKET = "ticket"  # for a matrix that a compiled program finds only as it runs
FIELDS = len(Handle._fields)
_AFTER_KEY = "bool is_transposed, SymInt rows, SymInt cols, SymInt nnz, Tensor? ticket"


class Found(NamedTuple):
    """The matrix that a handle stands for."""

    stored: StoredMatrix
    is_transposed: bool

    @property
    def T(self) -> "Found":
        return Found(self.stored, not self.is_transposed)

    @property
    def planner(self) -> Planner:
        return self.stored.planner(self.is_transposed)

    def run(self, op: str, *arguments: Any, kind: str = "sum") -> Any:
        """Takes what a plan's call does."""
        operation = OPERATIONS[op]
        arrays, numbers = operation.arguments(*arguments)
        inputs = arrays[: len(arrays) - len(operation.written)]
        found = self.stored.on_edges(op, kind, self.is_transposed, inputs, numbers)
        return self.planner.plan(op, *inputs, kind=kind)(*arguments) if found is None else found


def ticket_for(matrix: StoredMatrix, like: Tensor) -> Tensor:
    """A compiled backward pass keeps only tensors. This one keeps the matrix and the forward call's options."""
    ticket = like.new_empty(1, dtype=torch.uint8)
    ticket.untyped_storage().autotune_call = matrix, current_options()
    return ticket


@torch.library.custom_op("autotune::hold", mutates_args=())
def hold(key: int, like: Tensor) -> Tensor:
    return ticket_for(find(key), like)


hold.register_fake(lambda key, like: like.new_empty(1, dtype=torch.uint8))


def _options_of(held: tuple[StoredMatrix, Options] | None) -> Options:
    options = held[1] if held else current_options()
    return options._replace(deterministic=True) if torch.are_deterministic_algorithms_enabled() else options


def operator(operands: str, like: Callable[..., Any], results: int = 1) -> Callable[[Any], Operator]:
    """Makes an operator of a function of a `Found` and these operands.

    `like` takes the `Handle` and the operands, and gives empty tensors in the shapes of the results.
    """

    def make(function: Any) -> Operator:
        def run(*inputs: Any) -> Any:
            key, ticket = inputs[0], inputs[FIELDS - 1]
            held: Any = None if ticket is None else getattr(ticket.untyped_storage(), "autotune_call", None)
            found = Found(held[0] if key == ON_TICKET else find(int(key)), inputs[1])
            if (options := _options_of(held)) is current_options():
                return function(found, *inputs[FIELDS:])
            with using(options):
                return function(found, *inputs[FIELDS:])

        def fake(*inputs: Any) -> Any:
            return like(Handle(*inputs[:FIELDS]), *inputs[FIELDS:])

        returns = "Tensor" if results == 1 else f"({', '.join(['Tensor'] * results)})"
        return Operator(function.__name__, run, fake, f"{_AFTER_KEY}, {operands}) -> {returns}")

    return make
