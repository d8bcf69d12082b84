"""A matrix's values that torch may learn. The matrix refers to them, and each call passes them to SpMM.

Pickled matrices name `Learned` in this module, so it stays outside the `torch` folder.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from autotune_lib.api import conversion
from autotune_lib.api.operators import refuse_lost_gradient
from autotune_lib.api.sparse_matrix import SparseMatrix, wrap
from autotune_lib.integrations.torch.operator import is_traced
from autotune_lib.ops.spmm import EXTREMES
from autotune_lib.runtime.state import MatrixState

HALVES = (torch.float16, torch.bfloat16)


def is_variable(tensor: Tensor) -> bool:
    """Whether autograd or a tracer tracks the tensor, so that copying it would lose a gradient or freeze an input."""
    if tensor.requires_grad:
        return True
    if torch.compiler.is_dynamo_compiling():
        return False
    is_wrapped = torch._C._functorch.is_functorch_wrapped_tensor(tensor)
    return is_wrapped or is_traced() or forward_ad.unpack_dual(tensor).tangent is not None


def may_learn(tensor: Tensor) -> bool:
    """Whether the tensor requires a gradient or is a floating-point Parameter, which may be unfrozen at any time."""
    return tensor.requires_grad or (isinstance(tensor, torch.nn.Parameter) and tensor.is_floating_point())


def _values_of(matrix: Tensor) -> Tensor:
    is_coalesced = matrix.layout is not torch.sparse_coo or matrix.is_coalesced()
    return matrix.values() if is_coalesced else _UncoalescedValues.apply(matrix)


class Learned:
    _sparse: Tensor | None = None  # the sparse tensor that the values come from
    _sparse_version = 0
    _has_repeats = False
    _was_frozen = False  # `_sparse` required no gradient, so autograd does not link `_values` to it
    _snapshot: tuple[Tensor, dict[MatrixState, SparseMatrix]] | None = None

    def __init__(self, values: Tensor, nnz: int) -> None:
        if values.is_complex():
            raise TypeError(f"values has dtype {values.dtype}: only real numbers are supported")
        if values.dim() != 1 or values.shape[0] != nnz:
            shape = tuple(values.shape)
            raise ValueError(f"values has shape {shape}: the matrix has {nnz} entries, so it must be ({nnz},)")
        self._values = values if may_learn(values) else values.clone()

    @staticmethod
    def of_sparse(matrix: Tensor, nnz: int) -> "Learned":
        with torch.enable_grad():
            learned = Learned(_values_of(matrix), nnz)
        learned._sparse, learned._sparse_version = matrix, matrix._version
        learned._was_frozen = not matrix.requires_grad
        learned._has_repeats = matrix.layout is torch.sparse_coo and matrix.detach().coalesce()._nnz() < nnz
        return learned

    def __getstate__(self) -> dict[str, Any]:
        state = {"_values": self.now(), "_has_repeats": self._has_repeats}
        return state | {"_values": None, "_sparse": self._sparse, "_was_frozen": True} if self._was_frozen else state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._sparse_version = 0 if self._sparse is None else self._sparse._version

    def now(self) -> Tensor:
        if self._sparse is None:
            return self._values
        if torch.compiler.is_dynamo_compiling():
            return torch.compiler.disable(Learned.now)(self) if self._was_frozen else self._values
        if self._sparse._version != self._sparse_version:
            raise RuntimeError(
                "the matrix's sparse tensor has been changed in place, which may move its entries: "
                "make the SparseMatrix again"
            )
        return _values_of(self._sparse) if self._was_frozen else self._values

    @property
    def requires_grad(self) -> bool:
        return (self._sparse if self._was_frozen and self._sparse is not None else self._values).requires_grad

    def for_spmm(self, x: Tensor, reduce: str = "sum") -> Tensor:
        """Casts the values for SpMM with `x`. A cast to a half type could give infinity or zero, so float32 is used."""
        values = self.now()
        if reduce in EXTREMES and self._has_repeats and self.requires_grad:
            raise ValueError(
                f'a sparse tensor has one gradient for each position, so reduce="{reduce}" cannot give its repeated '
                "entries theirs: coalesce it, or use SparseMatrix.from_edges"
            )
        is_narrowed = x.dtype in HALVES and values.dtype != x.dtype
        return values.to(x.device, torch.float32 if is_narrowed else x.dtype)

    def refuse_lost_gradient(self, x: Any) -> None:
        if isinstance(x, Tensor) and torch.is_grad_enabled() and self.requires_grad:
            raise ValueError("the matrix's values require a gradient, which calls with `out` do not give")

    def refuse_plan(self, call: str) -> None:
        if self.requires_grad:
            raise ValueError(
                "the matrix's values require a gradient, which a plan does not give: "
                f"call {call}, or plan for A.with_values(values.detach())"
            )

    def snapshot(self, state: MatrixState) -> SparseMatrix:
        """Returns the state's matrix with a copy of the current values. It is rebuilt whenever the values change."""
        refuse_lost_gradient(self.requires_grad)
        values = self.now().detach()
        known = self._snapshot
        if (
            not known
            or (known[0].device, known[0].dtype) != (values.device, values.dtype)
            or not known[0].equal(values)
        ):
            known = self._snapshot = values.clone(), {}
        if state not in known[1]:
            known[1][state] = wrap(conversion.with_values(state.matrix, values), state)
        return known[1][state]


class _UncoalescedValues(torch.autograd.Function):
    """A COO tensor's values in their own order, for which torch has no gradient."""

    @staticmethod
    def forward(ctx: Any, matrix: Tensor) -> Tensor:
        ctx.indices, ctx.shape = matrix._indices(), matrix.shape
        return matrix._values().detach()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        """Divides the gradient among a position's repeats, since each gets all of it and torch adds them up."""
        _, position, repeats = (ctx.indices[0] * ctx.shape[1] + ctx.indices[1]).unique(False, True, True)
        return torch.sparse_coo_tensor(ctx.indices, grad / repeats[position], ctx.shape, check_invariants=False)
