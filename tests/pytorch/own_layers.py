"""Layers of the kinds that researchers write, and their arguments: `x`, `edge_index` and a row for each edge."""

from torch_geometric.nn import MessagePassing
from torch_geometric.utils import softmax

from tests.pytorch.cases import torch
from tests.pytorch.convolutions import WIDTH

NODES, EDGES = 11, 53


def arguments(letters, place, dtype=torch.float64, edges=EDGES):
    """The last node has no edge, and some edges are repeated or are self loops."""
    random = torch.Generator().manual_seed(1)
    shapes = dict.fromkeys("xk", (NODES, WIDTH)) | {"X": (NODES, 2, WIDTH), "p": (NODES, 3), "e": (edges, WIDTH)}
    ids = {"g": (NODES - 1, (2, edges)), "t": (3, (edges,)), "n": (2, (NODES,))}

    def made(letter):
        if letter in ids:
            return torch.randint(*ids[letter], generator=random).to(place)
        numbers = torch.rand((shapes | {"w": edges, "u": (edges, 1)})[letter], generator=random, dtype=torch.float64)
        return (numbers + (0.5 if letter == "w" else -0.5)).to(place, dtype).requires_grad_()

    return list(map(made, letters))


def written(function, *settings, **named):
    return lambda: Written(function, *settings, **named)


def gated(layer, x_i, x_j, e):
    return (x_i + x_j * layer.scale).sigmoid() * (x_j + e)


class Written(MessagePassing):
    """Its message is a function of the layer, the targets' rows, the sources' rows and the edges' rows."""

    def __init__(self, function, aggr="sum", **settings):
        super().__init__(aggr, **settings)
        self.function, self.scale = function, torch.nn.Parameter(torch.linspace(0.5, 1.5, WIDTH))

    def forward(self, x, edge_index, e):
        return self.propagate(edge_index, x=x, e=e)

    def message(self, x_i, x_j, e):
        return self.function(self, x_i, x_j, e)


class Batched(MessagePassing):
    def forward(self, x, edge_index, e):
        return self.propagate(edge_index, x=torch.stack([x, x.cos(), -x]), weight=e.sum(1))

    def message(self, x_j, weight):
        return x_j * weight[:, None]


class Relational(MessagePassing):
    def __init__(self):
        super().__init__("max")
        self.relations, self.shifts = torch.nn.Parameter(torch.randn(2, 4, WIDTH)), torch.nn.Embedding(4, WIDTH)

    def forward(self, x, edge_index, e):
        return self.propagate(edge_index, x=x[None].expand(2, -1, -1), relation=edge_index.sum(0) % 4)

    def message(self, x_j, relation):
        return self.relations.index_select(1, relation) * x_j + self.shifts(relation)


class Attending(MessagePassing):
    def __init__(self):
        super().__init__(node_dim=0)
        self.projection = torch.nn.Linear(WIDTH, 2 * WIDTH)

    def forward(self, x, edge_index, e):
        query, key = self.projection(x).view(len(x), 2, 2, -1).unbind(1)
        return self.propagate(edge_index, query=query, key=key, e=e.view(len(e), 2, -1))

    def message(self, query_i, key_j, e, index, size_i):
        shifted = key_j + e
        return shifted * softmax((query_i * shifted).mean(-1, keepdim=True), index, num_nodes=size_i)
