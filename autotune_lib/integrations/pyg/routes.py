"""A `Route` is what a PyG layer's `forward` gets in place of `edge_index`. torch.compile traces this file.

A route is not a tensor, so PyG skips its own self loops and normalisation, and passes the route on to `propagate`.
"""

from typing import Any

import torch
from torch import Tensor
from torch._dynamo.comptime import comptime

from autotune_lib.integrations.pyg.graphs import graph_of, graph_ticket, loops_on
from autotune_lib.integrations.torch import calls as torch_calls
from autotune_lib.integrations.torch import ops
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

    The names are the layer's cache key, since `id(layer)` would force a recompilation for each model. They also let the
    compiler merge several layers' lookups of one graph. A tensor that is made inside the compiled graph may reuse
    another's memory, which its version counter does not show.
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
        layer: Any,
        kind: str,
        shape: tuple[int, int],
        edge_index: Tensor,
        types: Tensor | None = None,
        dtype: torch.dtype | None = None,
        given: tuple[Tensor | None, ...] = (),
    ) -> None:
        """`shape` is (targets, sources), `pyg.graphs` lists the kinds, and `dtype` is that of normalised weights.

        `given` are those of the caller's own tensors that may become operands.
        """
        self.edge_index, self._dtype, self._given = edge_index, dtype, given
        self._matrix: Any
        if torch.compiler.is_dynamo_compiling():
            names, is_counted = _as_traced(edge_index, edge_index if types is None else types)
            ticket = graph_ticket(names, kind, *shape, edge_index, types, is_counted)
            self._graph, self._matrix = None, Handle(ON_TICKET, False, *shape, 0, ticket)
        else:
            self._graph = graph_of(id(layer), kind, shape, edge_index, types)
            self._matrix = torch_calls.matrix_of(self._graph.matrix, edge_index)

    def matrix(self, per_entry: Tensor | None = None) -> Matrix:
        """Returns the matrix for an operator. A compiled program takes its nnz from the length of `per_entry`."""
        if self._graph is not None or per_entry is None:
            return self._matrix
        key, _, rows, cols, _, ticket = self._matrix
        return Handle(key, False, rows, cols, per_entry.shape[0], ticket)

    def loops(self) -> tuple[Tensor, Tensor]:
        """As `Graph.loops`."""
        if self._graph is None:
            return loops_on(self._matrix.ticket, self.edge_index)
        return self._graph.loops(self.edge_index)

    def most_of_a_type(self, types: Tensor) -> int:
        """As `Graph.most_of_a_type`, in an eager call."""
        assert self._graph is not None
        return self._graph.most_of_a_type(types)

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
        """Returns a looped graph's weights. A node's self loop keeps its weight, or gets `loop_weight` if it is new."""
        (kept, dropped), of_loops = self.loops(), weights.new_full((self._matrix.rows,), loop_weight)
        return torch.cat([weights[kept], of_loops.index_put((self.edge_index[0, dropped],), weights[dropped])])

    def normalised(self, weights: Tensor) -> Tensor:
        """Divides each weight by the square roots of both its nodes' weighted degrees, as a GCN does."""
        matrix = self.matrix(weights)
        roots = ops.spmm(matrix, weights.new_ones((matrix.cols, 1)), weights, "sum").pow(-0.5).to(weights.dtype)
        roots = roots.masked_fill(roots == torch.inf, 0)
        return weights * ops.sddmm(matrix, roots, roots)
