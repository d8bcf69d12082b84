"""A `Route` is what a PyG layer's `forward` gets in place of `edge_index`. torch.compile traces this file.

A route is not a tensor, so PyG skips its own self loops and normalisation, and passes the route on to `propagate`.
"""

from typing import Any

import torch
from torch import Tensor
from torch._dynamo.comptime import comptime

from autotune_lib.integrations.torch import calls as torch_calls
from autotune_lib.integrations.torch import ops
from autotune_lib.integrations.torch.graphs import graph_ticket, matrix_of
from autotune_lib.integrations.torch.handles import ON_TICKET, Handle, Matrix

_noted: list[tuple[str, bool]] = [("", False)]


def _note(context: Any) -> None:
    nodes = [each.as_proxy().node for each in map(context.get_local, ("first", "last"))]
    _noted[0] = f"{nodes[0].name} {nodes[1].name}", all(node.op == "placeholder" for node in nodes)


@torch.compiler.assume_constant_result
def _last_noted() -> tuple[str, bool]:
    return _noted[0]


def _as_traced(first: Tensor, last: Tensor) -> tuple[str, bool]:
    """Returns the names of both tensors' FX nodes, and whether both are inputs of the compiled graph.

    The names tell a graph from the program's others. They also let the compiler merge several layers' calls for one.
    """
    comptime(_note)
    return _last_noted()


@torch.library.custom_op("autotune::opaque_copy", mutates_args=())
def _opaque_copy(tensor: Tensor) -> Tensor:
    """Copies a tensor. Inductor would remove a plain `clone`, and save the program's input for the backward pass."""
    return tensor.clone()


_opaque_copy.register_fake(torch.empty_like)
_opaque_copy.register_autograd(lambda _, grad: grad)


class Route:
    def __init__(
        self,
        kind: str,
        shape: tuple[int, int],
        edge_index: Tensor,
        per_edge: Tensor | None = None,
        dtype: torch.dtype | None = None,
        given: tuple[Tensor | None, ...] = (),
    ) -> None:
        """`shape` is (targets, sources), `torch.graphs` lists the kinds, and `dtype` is that of a graph's own weights.

        `given` are those of the caller's own tensors that may become operands.
        """
        self.kind, self.edge_index, self._dtype, self._given = kind, edge_index, dtype, given
        self._matrix: Any
        if torch.compiler.is_dynamo_compiling():
            names, _ = _as_traced(edge_index, edge_index if per_edge is None else per_edge)
            self._matrix = Handle(ON_TICKET, False, *shape, 0, graph_ticket(names, kind, *shape, edge_index, per_edge))
        else:
            self._matrix = matrix_of(kind, shape, edge_index, per_edge)

    def matrix(self, per_entry: Tensor | None = None) -> Matrix:
        """Returns the matrix for an operator. A compiled program takes its nnz from the length of `per_entry`."""
        if per_entry is None or not isinstance(self._matrix, Handle):
            return self._matrix
        key, _, rows, cols, _, ticket = self._matrix
        return Handle(key, False, rows, cols, per_entry.shape[0], ticket)

    def unshared(self, operand: Any) -> Any:
        """Copies an operand for the backward pass if it is the caller's own tensor, which may be edited before then."""
        if operand is None or not torch.is_grad_enabled() or not any(operand is each for each in self._given):
            return operand
        is_input = torch.compiler.is_dynamo_compiling() and _as_traced(operand, operand)[1]
        return _opaque_copy(operand) if is_input else operand.clone()

    def reduced(self, x: Tensor, weights: Tensor | None, reduce: str) -> Tensor:
        """Runs SpMM in the dtype to which `x` and the weights promote."""
        if weights is not None:
            dtype = torch.promote_types(x.dtype, weights.dtype)
            x, weights = x.to(dtype), weights.to(dtype)
        elif self._dtype is not None:
            x = x.to(torch.promote_types(x.dtype, self._dtype))
        return torch_calls.reduced(self.matrix(weights), x, weights, reduce)

    def with_loops(self, weights: Tensor, loop_weight: float) -> Tensor:
        """Returns an `appended` graph's weights. A node's new loop takes over its old one's, or gets `loop_weight`."""
        sources, targets = self.edge_index
        is_loop, of_loops = sources == targets, weights.new_full((1 + self._matrix.rows,), loop_weight)
        places = (sources + (sources >= 0)) * is_loop  # the other edges all go to a place before the first node's
        return torch.cat([weights.masked_fill(is_loop, 0), of_loops.index_put((places,), weights)[1:]])

    def without_old_loops(self, numbers: Tensor, nothing: float) -> Tensor:
        """Replaces the numbers of an `appended` graph's old self loops by one that gives them no weight."""
        is_old = torch.nn.functional.pad(torch.eq(*self.edge_index), (0, min(self._matrix.rows, self._matrix.cols)))
        return numbers.masked_fill(is_old if numbers.dim() == 1 else is_old[:, None], nothing)

    def normalised(self, weights: Tensor) -> Tensor:
        """Divides each weight by the square roots of both its nodes' weighted degrees, as a GCN does."""
        matrix = self.matrix(weights)
        roots = ops.spmm(matrix, weights.new_ones((matrix.cols, 1)), weights, "sum").pow(-0.5).to(weights.dtype)
        roots = roots.masked_fill(roots == torch.inf, 0)
        return weights * ops.sddmm(matrix, roots, roots)
