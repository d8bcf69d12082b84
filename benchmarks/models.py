"""Ordinary two-layer PyTorch Geometric models, and their training step."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch_geometric import nn
from torch_geometric.utils import to_torch_csr_tensor

import autotune_lib as at

WIDTH, HEADS, CLASSES = 128, 4, 32
LAYERS: dict[str, Callable[[], Any]] = {
    "gcn": lambda: nn.GCNConv(WIDTH, WIDTH),
    "sage": lambda: nn.SAGEConv(WIDTH, WIDTH),
    "sage_max": lambda: nn.SAGEConv(WIDTH, WIDTH, aggr="max"),
    "gat": lambda: nn.GATConv(WIDTH, WIDTH // HEADS, HEADS),
    "gatv2": lambda: nn.GATv2Conv(WIDTH, WIDTH // HEADS, HEADS),
    "transformer": lambda: nn.TransformerConv(WIDTH, WIDTH // HEADS, HEADS),
}


class Model(torch.nn.Module):
    def __init__(self, kind: str) -> None:
        super().__init__()
        self.layers = torch.nn.ModuleList([LAYERS[kind](), LAYERS[kind]()])
        self.head = torch.nn.Linear(WIDTH, CLASSES)

    def forward(self, x: Tensor, edges: Tensor, labels: Tensor, members: Tensor | None = None) -> Tensor:
        """The loss. The first nodes have the labels, or else the graphs of which the nodes are `members`."""
        for layer in self.layers:
            x = layer(x, edges).relu()
        x = x[: len(labels)] if members is None else nn.global_mean_pool(x, members, len(labels))
        return torch.nn.functional.cross_entropy(self.head(x), labels)


class Trainer:
    """`mode` is "ours", or PyG's "edge_index" or "sparse_tensor". All start from the same parameters."""

    def __init__(self, kind: str, mode: str, place: str) -> None:
        torch.manual_seed(0)
        self._mode, model = mode, Model(kind).to(place)
        self._optimizer = torch.optim.Adam(model.parameters(), fused=True)
        self.model = at.accelerate(model) if mode == "ours" else model

    def edges(self, edge_index: Tensor, nodes: int) -> Tensor:
        return to_torch_csr_tensor(edge_index.flip(0), None, nodes) if self._mode == "sparse_tensor" else edge_index

    def step(self, *inputs: Tensor | None) -> Tensor:
        self._optimizer.zero_grad()
        (loss := self.model(*inputs)).backward()
        self._optimizer.step()
        return loss.detach()


def random_data(nodes: int, place: str) -> tuple[Tensor, Tensor]:
    torch.manual_seed(1)
    return torch.randn(nodes, WIDTH, device=place), torch.randint(CLASSES, (nodes,), device=place)
