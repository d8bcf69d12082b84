"""Two-layer GNNs whose parameters are PyTorch Geometric's, run by its own layers or on our operations."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch_geometric.nn import GCNConv, SAGEConv, TransformerConv
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import to_torch_csr_tensor

import autotune_lib as at

WIDTH, HEADS, CLASSES = 128, 4, 32
MODES = ("edge_index", "sparse_tensor")


def _attend(layer: Any, x: Tensor, A: at.SparseMatrix) -> Tensor:
    q, k, v = (each(x).view(len(x), HEADS, -1) for each in (layer.lin_query, layer.lin_key, layer.lin_value))
    return at.attention(A, q, k, v).flatten(1) + layer.lin_skip(x)


class Kind(NamedTuple):
    layer: Callable[[int], Any]
    ours: Callable[[Any, Tensor, at.SparseMatrix], Tensor]


KINDS = {
    "gcn": Kind(lambda n: GCNConv(n, n, normalize=False), lambda layer, x, A: at.spmm(A, layer.lin(x)) + layer.bias),
    "sage": Kind(
        lambda n: SAGEConv(n, n), lambda layer, x, A: layer.lin_l(at.spmm(A, x, reduce="mean")) + layer.lin_r(x)
    ),
    "transformer": Kind(lambda n: TransformerConv(n, n // HEADS, HEADS), _attend),
}


class Trainer:
    """`mode` is one of PyG's, or "ours". All start from the same parameters."""

    def __init__(self, kind: str, mode: str, width: int, place: str) -> None:
        torch.manual_seed(0)
        self._kind, self._mode = kind, mode
        modules = [KINDS[kind].layer(width), KINDS[kind].layer(width), torch.nn.Linear(width, CLASSES)]
        self._modules = torch.nn.ModuleList(modules).to(place)
        self._optimizer = torch.optim.Adam(self._modules.parameters(), fused=True)

    def graph(self, edge_index: Tensor, nodes: int) -> tuple[Any, ...]:
        """What a layer takes. A GCN's weights are normalised here, once, in every mode."""
        edge_index, weights = gcn_norm(edge_index, None, nodes) if self._kind == "gcn" else (edge_index, None)
        if self._mode == "ours":
            return (at.SparseMatrix.from_edge_index(edge_index, nodes, weights),)
        if self._mode == "sparse_tensor":
            return (to_torch_csr_tensor(edge_index.flip(0), weights, nodes),)
        return (edge_index,) if weights is None else (edge_index, weights)

    def step(self, graph: tuple[Any, ...], x: Tensor, labels: Tensor) -> Tensor:
        """The first nodes have the labels. Returns the loss."""
        *layers, head = self._modules
        for layer in layers:
            x = (KINDS[self._kind].ours(layer, x, *graph) if self._mode == "ours" else layer(x, *graph)).relu()
        loss = torch.nn.functional.cross_entropy(head(x[: len(labels)]), labels)
        self._optimizer.zero_grad()
        loss.backward()
        self._optimizer.step()
        return loss.detach()


def random_data(nodes: int, width: int, place: str) -> tuple[Tensor, Tensor]:
    torch.manual_seed(1)
    return torch.randn(nodes, width, device=place), torch.randint(CLASSES, (nodes,), device=place)
