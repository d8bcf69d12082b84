"""How torch's dispatcher and compiler, which pass only numbers and tensors, refer to a matrix.

An operator keeps no tensor that it has allocated, because torch.compile's CUDA graphs refuse that.
"""

from collections.abc import Callable
from itertools import count
from typing import NamedTuple
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from autotune_lib.api.stored_matrix import MatrixRef, StoredMatrix, find
from autotune_lib.gpu import device as devices
from autotune_lib.gpu.arrays import library_of
from autotune_lib.gpu.device import Device
from autotune_lib.programs.grouping import HEADER, header_at
from autotune_lib.selection.options import Options, current_options


class Handle(NamedTuple):
    """A matrix as plain fields, which are passed to a registered operator before its operands."""

    key: int | str  # a stored matrix's key, or ON_TICKET
    is_transposed: bool
    rows: int
    cols: int
    nnz: int  # with ON_TICKET, it is valid only if the call has a per-entry operand
    ticket: Tensor | None  # see `Holder`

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


class Holder:
    """What a ticket refers to. A ticket is a tensor, since a compiled backward pass saves nothing else."""

    def __init__(self, matrix_on: Callable[[Tensor], StoredMatrix], options: Options) -> None:
        """`matrix_on` takes the ticket, which it must not hold."""
        self.matrix_on, self.options, self.token = matrix_on, options, next(_tokens)

    def attach(self, ticket: Tensor) -> Tensor:
        ticket.untyped_storage().autotune_holder = self
        return ticket

    def keep_for_capture(self, device: Device, stream: int) -> None:
        """A replay makes the ticket again, as a new tensor that has only the token in the header of its edges."""
        _by_token[self.token] = self
        device.keep_for_capture(stream, self)


_tokens, _by_token = count(1), WeakValueDictionary[int, Holder]()


def _holder_of(ticket: Tensor) -> Holder:
    if holder := getattr(ticket.untyped_storage(), "autotune_holder", None):
        return holder
    library = library_of(ticket, "ticket")
    device = devices.open_device(library.view(ticket).device)
    if not device.is_capturing(stream := library.stream(device.gpu.index)):
        device.wait_for(stream)
    is_whole = ticket.untyped_storage().nbytes() > HEADER.itemsize
    with device.setup():
        holder = is_whole and _by_token.get(int(header_at(device, ticket.data_ptr(), device.stream)["token"]))
    if not holder:
        raise RuntimeError("a compiled model's graph is gone, since the tensors that it has saved were copied")
    return holder


def referred_to(key: int | str, is_transposed: bool, ticket: Tensor | None) -> MatrixRef:
    if key == ON_TICKET and ticket is not None:
        holder = _holder_of(ticket)
        return MatrixRef(holder.matrix_on(ticket), is_transposed, holder.options)
    held = None if ticket is None else getattr(ticket.untyped_storage(), "autotune_holder", None)
    return MatrixRef(find(int(key)), is_transposed, held.options if held else current_options())


@torch.library.custom_op("autotune::hold", mutates_args=())
def hold(key: int, like: Tensor) -> Tensor:
    matrix = find(key)
    return Holder(lambda _: matrix, current_options()).attach(like.new_empty(1, dtype=torch.uint8))


hold.register_fake(lambda key, like: like.new_empty(1, dtype=torch.uint8))
