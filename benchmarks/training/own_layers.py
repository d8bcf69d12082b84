"""Three layers that researchers write themselves. Each takes `x`, `edge_index` and a row of features for each edge."""

from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.nn import MessagePassing
from torch_geometric.utils import degree, scatter


class EdgeGCN(MessagePassing):
    """A GCN whose messages take in edge features, as in the Open Graph Benchmark's baselines."""

    def __init__(self, width: int) -> None:
        super().__init__("sum")
        self.projection = nn.Linear(width, width)

    def forward(self, x: Tensor, edge_index: Tensor, edge_attr: Tensor) -> Any:
        factors = degree(edge_index[0], len(x), x.dtype).add(1).pow(-0.5)
        return self.propagate(edge_index, x=self.projection(x), edge_attr=edge_attr, norm=factors[edge_index].prod(0))

    def message(self, x_j: Tensor, edge_attr: Tensor, norm: Tensor) -> Tensor:
        return torch.relu(edge_attr + x_j) * norm.unsqueeze(1)


class GatedGCN(MessagePassing):
    """Bresson and Laurent's gated layer. It returns the nodes' and the edges' new features."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.scores: Any = None
        self.own, self.sent, self.source, self.target, self.edge = (nn.Linear(width, width) for _ in range(5))

    def forward(self, x: Tensor, edge_index: Tensor, edge_attr: Tensor) -> tuple[Tensor, Tensor]:
        named = {"sent": self.sent(x), "source": self.source(x), "target": self.target(x), "edge": self.edge(edge_attr)}
        nodes = self.own(x) + self.propagate(edge_index, **named)
        scores, self.scores = self.scores, None
        return nodes, scores

    def message(self, source_j: Tensor, target_i: Tensor, edge: Tensor) -> Tensor:
        self.scores = edge + source_j + target_i
        return torch.sigmoid(self.scores)

    def aggregate(self, gates: Tensor, sent_j: Tensor, index: Tensor, dim_size: int) -> Tensor:
        weights = scatter(gates, index, dim_size=dim_size)
        return scatter(sent_j * gates, index, dim_size=dim_size) / (weights + 1e-6)


class InteractionNetwork(MessagePassing):
    """An MLP on each edge, as in mesh simulators. It returns the nodes' and the edges' new features."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second, self.norm = nn.Linear(3 * width, width), nn.Linear(width, width), nn.LayerNorm(width)

    def forward(self, x: Tensor, edge_index: Tensor, edge_attr: Tensor) -> Any:
        return self.propagate(edge_index, x=x, edge_attr=edge_attr)

    def message(self, x_i: Tensor, x_j: Tensor, edge_attr: Tensor) -> Tensor:
        hidden = nn.functional.silu(self.first(torch.cat([edge_attr, x_j, x_i], dim=1)))
        return self.norm(self.second(hidden)) + edge_attr

    def aggregate(self, edges: Tensor, index: Tensor, dim_size: int) -> tuple[Tensor, Tensor]:
        return scatter(edges, index, dim_size=dim_size), edges


OWN_LAYERS = (EdgeGCN, GatedGCN, InteractionNetwork)
