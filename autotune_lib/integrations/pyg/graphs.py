"""The matrix of an `edge_index`, made once for all the layers and steps that take it.

A graph is cached on the storage of its `edge_index`, and is dropped with that storage. It is also dropped when a layer
that used it moves to another graph, so a list of batches keeps no graphs alive. If a dropped graph is needed again, it
is rebuilt and then kept for as long as its storage.

A kind of graph is one of these words, with its settings after it:

- `plain`: the edges as they are.
- `looped`: without their self loops, and then one for each node.
- `normalised IMPROVED LOOPS DTYPE`: with a GCN's weights.
- `typed RELATIONS STRICT`: a row for each target and type of edge. Other types are dropped, or if strict an error.
"""

import weakref
from collections.abc import Hashable, Sequence

import torch
from torch import Tensor
from torch_geometric.nn.conv import gcn_conv

from autotune_lib.api.sparse_matrix import SparseMatrix
from autotune_lib.integrations.pyg.edge_checksum import EdgeChecksum, form_of
from autotune_lib.integrations.torch.handles import ticket_for
from autotune_lib.integrations.torch.operator import shorten

_MOST_REMEMBERED = 1024  # the most graphs, live or dropped, that one storage keeps track of


class OutOfRangeError(RuntimeError):
    """An id names no node or no relation."""


class _Shelf(dict[Hashable, "Graph | None"]):
    """The graphs that are cached on one storage, with None for each that has been dropped."""


class Graph:
    def __init__(
        self, kind: str, shape: tuple[int, int], sources: Sequence[Tensor], shelf: _Shelf, key: Hashable
    ) -> None:
        # The checksums come first, so that the wait in making the matrix also covers their launches.
        self.checksums = [EdgeChecksum(each) for each in sources]
        self.matrix = _matrix(kind, shape, *sources)
        self._shelf, self._key, self._is_lasting = weakref.ref(shelf), key, key in shelf and shelf[key] is None
        self._loops: tuple[Tensor, Tensor] | None = None
        self._most_of_a_type: int | None = None

    def leave(self) -> None:
        if not self._is_lasting and (shelf := self._shelf()) is not None and shelf.get(self._key) is self:
            shelf[self._key] = None

    def loops(self, edge_index: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the indices of the edges that a looped graph has kept, and of the self loops that it has dropped.

        Both are copies, which autograd can save even if the cached tensors were made in inference mode.
        """
        if self._loops is None:
            is_loop = edge_index[0] == edge_index[1]
            # `nonzero` waits for the GPU, so any stream may read the results.
            self._loops = (~is_loop).nonzero().squeeze(1), is_loop.nonzero().squeeze(1)
        return self._loops[0].clone(), self._loops[1].clone()

    def most_of_a_type(self, types: Tensor) -> int:
        """The number of edges in a strict typed graph's largest relation."""
        if self._most_of_a_type is None:
            self._most_of_a_type = int(types.bincount(minlength=1).max())
        return self._most_of_a_type


def _are_within(ids: Tensor, count: int) -> Tensor:
    return (ids >= 0) & (ids < count)


def _matrix(kind: str, shape: tuple[int, int], edge_index: Tensor, types: Tensor | None = None) -> SparseMatrix:
    (word, *settings), weights = kind.split(), None
    if word == "looped":
        nodes = torch.arange(min(shape), device=edge_index.device)
        edge_index = torch.cat([edge_index[:, edge_index[0] != edge_index[1]], nodes.expand(2, -1)], dim=1)
    elif word == "normalised":
        flags, dtype = (each == "True" for each in settings[:2]), getattr(torch, settings[2].removeprefix("torch."))
        with torch.autocast(edge_index.device.type, enabled=False):
            edge_index, weights = gcn_conv.gcn_norm(edge_index, None, shape[0], *flags, dtype=dtype)
    elif types is not None:
        is_known = _are_within(types, relations := int(settings[0]))
        edge_index = torch.stack([edge_index[0], edge_index[1] * relations + types])[:, is_known]
        if settings[1] == "True" and edge_index.shape[1] < len(types):
            raise OutOfRangeError(f"edge_type holds a type that is not from 0 to {relations - 1}")
    try:
        return SparseMatrix.from_edge_index(edge_index, shape[::-1], weights)
    except ValueError as error:
        if _are_within(edge_index[0], shape[1]).all() and _are_within(edge_index[1], shape[0]).all():
            raise
        raise OutOfRangeError("edge_index holds an id that is not one of x's nodes") from error


_taken_last = weakref.WeakValueDictionary[Hashable, Graph]()


def graph_of(
    layer: Hashable,
    kind: str,
    shape: tuple[int, int],
    edge_index: Tensor,
    types: Tensor | None,
    is_counted: bool = True,
) -> Graph:
    """Returns the cached graph, or builds it. Only a typed graph has `types`. For `is_counted`, see `EdgeChecksum`."""
    sources = [edge_index] if types is None else [edge_index, types]
    attributes, key = vars(edge_index.untyped_storage()), (kind, shape, form_of(edge_index))
    if (shelf := attributes.get("autotune_graphs")) is None or len(shelf) > _MOST_REMEMBERED:
        shelf = attributes["autotune_graphs"] = _Shelf()
    graph = shelf.get(key)
    if not (graph and all(w.holds(s, is_counted) for w, s in zip(graph.checksums, sources, strict=True))):
        graph = shelf[key] = Graph(kind, shape, sources, shelf, key)
    if (previous := _taken_last.get(layer)) is not graph:
        _taken_last[layer] = graph
        if previous:
            previous.leave()
    return graph


_UNSAFE = (torch.Tag.cudagraph_unsafe,)


def _ticket(
    names: str, kind: str, rows: int, cols: int, edge_index: Tensor, types: Tensor | None, is_counted: bool
) -> Tensor:
    """Calls `graph_of` for a compiled program, and returns a ticket: a tensor that refers to the graph."""
    if edge_index.is_cuda and torch.cuda.is_current_stream_capturing():
        raise RuntimeError("a compiled, accelerated model cannot be captured, as a replay would not follow edge_index")
    graph = graph_of((names, kind), kind, (rows, cols), edge_index, types, is_counted)
    (ticket := ticket_for(graph.matrix._stored, edge_index)).untyped_storage().autotune_graph = graph
    return ticket


graph_ticket = torch.library.custom_op("autotune::graph_ticket", _ticket, mutates_args=(), tags=_UNSAFE)
shorten("graph_ticket", _ticket)


@torch.library.custom_op("autotune::loops", mutates_args=(), tags=_UNSAFE)
def loops_on(ticket: Tensor, edge_index: Tensor) -> tuple[Tensor, Tensor]:
    return ticket.untyped_storage().autotune_graph.loops(edge_index)


graph_ticket.register_fake(lambda names, kind, rows, cols, edge_index, *_: edge_index.new_empty(1, dtype=torch.uint8))
loops_on.register_fake(
    lambda _, edges: tuple(edges.new_empty(torch.library.get_ctx().new_dynamic_size()) for _ in range(2))
)
