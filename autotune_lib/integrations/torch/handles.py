"""How torch's dispatcher and compiler, which pass only numbers and tensors, refer to a matrix.

An operator keeps no tensor that it has allocated, because torch.compile's CUDA graphs refuse that.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from autotune_lib.api.stored_matrix import MatrixRef, StoredMatrix, find
from autotune_lib.selection.options import current_options


class Handle(NamedTuple):
    """A matrix as plain fields, which are passed to a registered operator before its operands."""

    key: int | str  # a stored matrix's key, or ON_TICKET
    is_transposed: bool
    rows: int
    cols: int
    nnz: int  # with ON_TICKET, it is valid only if the call has a per-entry operand
    ticket: Tensor | None  # see `ticket_for`

    @property
    def T(self) -> "Handle":
        return Handle(self.key, not self.is_transposed, self.cols, self.rows, self.nnz, self.ticket)


Matrix = MatrixRef | Handle  # an operator takes either
ON_TICKET = "ticket"  # for a matrix that a compiled program finds only as it runs
FIELDS = len(Handle._fields)
SCHEMA_AFTER_KEY = "bool is_transposed, SymInt rows, SymInt cols, SymInt nnz, Tensor? ticket"


def handle_of(matrix: MatrixRef) -> Handle:
    """Returns the matrix's `Handle`, which does not carry the options."""
    return Handle(matrix.stored.key, matrix.is_transposed, matrix.rows, matrix.cols, matrix.stored.nnz, None)


def referred_to(key: int | str, is_transposed: bool, ticket: Tensor | None) -> MatrixRef:
    held: Any = None if ticket is None else getattr(ticket.untyped_storage(), "autotune_call", None)
    stored = held[0] if key == ON_TICKET else find(int(key))
    return MatrixRef(stored, is_transposed, held[1] if held else current_options())


def ticket_for(matrix: StoredMatrix, like: Tensor) -> Tensor:
    """Returns a tensor that holds the matrix and the current options, since a compiled backward saves only tensors."""
    ticket = like.new_empty(1, dtype=torch.uint8)
    ticket.untyped_storage().autotune_call = matrix, current_options()
    return ticket


@torch.library.custom_op("autotune::hold", mutates_args=())
def hold(key: int, like: Tensor) -> Tensor:
    return ticket_for(find(key), like)


hold.register_fake(lambda key, like: like.new_empty(1, dtype=torch.uint8))
