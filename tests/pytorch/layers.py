"""PyTorch Geometric's layers in their usual and less usual settings, and the graphs that they are tried on."""

import copy

import pytest

import autotune_lib as at
from tests.pytorch.cases import torch

nn = pytest.importorskip("torch_geometric").nn
nn.SAGEConv(1, 1)  # PyG generates a class's code for its first layer, so that one must take sparse tensors

NODES, WIDTH = 9, 6
# Unsorted, with a repeated edge, two self loops, a node with no edge, and one that only sends.
EDGES = [[3, 0, 1, 1, 4, 2, 2, 5, 0, 7, 4, 6, 5], [0, 1, 2, 2, 4, 0, 2, 3, 3, 1, 5, 0, 0]]


def mlp():
    return torch.nn.Linear(WIDTH, 4)


# name -> the layer, and what it takes after `edge_index`
LAYERS = {
    "gcn": (lambda: nn.GCNConv(WIDTH, 4), None),
    "gcn, improved": (lambda: nn.GCNConv(WIDTH, 4, improved=True), None),
    "gcn, weighted": (lambda: nn.GCNConv(WIDTH, 4, improved=True), "weights"),
    "gcn, cached": (lambda: nn.GCNConv(WIDTH, 4, cached=True), None),
    "gcn, no loops": (lambda: nn.GCNConv(WIDTH, 4, add_self_loops=False), None),
    "gcn, as it is": (lambda: nn.GCNConv(WIDTH, 4, normalize=False), "weights"),
    "gcn, max": (lambda: nn.GCNConv(WIDTH, 4, aggr="max"), None),
    "sage": (lambda: nn.SAGEConv(WIDTH, 4), None),
    "sage, max": (lambda: nn.SAGEConv(WIDTH, 4, "max", normalize=True), None),
    "sage, projected": (lambda: nn.SAGEConv(WIDTH, 4, "sum", project=True), None),
    "graph": (lambda: nn.GraphConv(WIDTH, 4), None),
    "graph, min": (lambda: nn.GraphConv(WIDTH, 4, "min"), "weights"),
    "graph, mean": (lambda: nn.GraphConv(WIDTH, 4, "mean"), "weights"),
    "gin": (lambda: nn.GINConv(mlp(), train_eps=True), None),
    "gine": (lambda: nn.GINEConv(mlp()), "features"),
    "gine, projected": (lambda: nn.GINEConv(mlp(), edge_dim=WIDTH), "features"),
    "gat": (lambda: nn.GATConv(WIDTH, 4, heads=3), None),
    "gat, averaged": (lambda: nn.GATConv(WIDTH, 5, 2, False, 0.1, add_self_loops=False, residual=True), None),
    "gat, two projections": (lambda: nn.GATConv((WIDTH, WIDTH), 4, 2, bias=False), None),
    "gat, edges": (lambda: nn.GATConv(WIDTH, 4, 2, edge_dim=WIDTH), "features"),
    "gat, weighted": (lambda: nn.GATConv(WIDTH, 4, 2, edge_dim=1, fill_value=0.5), "weights"),
    "gatv2": (lambda: nn.GATv2Conv(WIDTH, 4, heads=3), None),
    "gatv2, edges": (lambda: nn.GATv2Conv(WIDTH, 3, 2, edge_dim=WIDTH, share_weights=True), "features"),
    "transformer": (lambda: nn.TransformerConv(WIDTH, 4, heads=3, beta=True), None),
    "transformer, edges": (lambda: nn.TransformerConv(WIDTH, 4, 2, False, edge_dim=WIDTH), "features"),
    "appnp": (lambda: nn.APPNP(3, 0.1), None),
    "appnp, dropping": (lambda: nn.APPNP(2, 0.1, dropout=0.3), None),
    "appnp, weighted": (lambda: nn.APPNP(2, 0.1), "weights"),
    "sg": (lambda: nn.SGConv(WIDTH, 4, K=2), None),
    "lg": (lambda: nn.LGConv(), None),
    "rgcn": (lambda: nn.RGCNConv(WIDTH, 4, 3), "types"),
    "rgcn, bases": (lambda: nn.RGCNConv(WIDTH, 4, 3, num_bases=2, aggr="max"), "types"),
    "rgcn, blocks": (lambda: nn.RGCNConv(WIDTH, 4, 3, num_blocks=2, aggr="sum"), "types"),
}
BIPARTITE = [name for name in LAYERS if name.startswith(("sage", "graph", "gin", "gat", "transformer", "rgcn"))]


def pair(make, place, dtype=torch.float64):
    """PyG's model, and an accelerated copy."""
    torch.manual_seed(0)
    plain = make().to(place, dtype)
    return plain, at.accelerate(copy.deepcopy(plain))


def inputs(place, extra=None, edges=EDGES, targets=None, dtype=torch.float64):
    random, count = torch.Generator().manual_seed(1), len(edges[0])

    def floats(*shape, shift=-0.5):
        return (torch.rand(shape, generator=random, dtype=torch.float64) + shift).to(place, dtype).requires_grad_()

    x = floats(NODES, WIDTH) if targets is None else (floats(NODES, WIDTH), floats(targets, WIDTH))
    extras = {
        "weights": floats(count, shift=0.5),
        "features": floats(count, WIDTH),
        "types": torch.arange(count, device=place) % 3,
    }
    return [x, torch.tensor(edges, dtype=torch.int64, device=place), *([extras[extra]] if extra else [])]


def outcome(model, *given, **named):
    """Its results, and the gradients of its parameters and inputs."""
    torch.manual_seed(2)
    results = torch.utils._pytree.tree_leaves(model(*given, **named))
    leaves = [
        each
        for each in (*model.parameters(), *torch.utils._pytree.tree_leaves(given))
        if getattr(each, "requires_grad", 0)
    ]
    loss = sum(each.sin().sum() for each in results)
    return results, torch.autograd.grad(loss, leaves, allow_unused=True, materialize_grads=True)


def assert_alike(plain, ours, *given, **tolerances):
    torch.testing.assert_close(outcome(ours, *given), outcome(plain, *given), **tolerances)


def why_not(model):
    return at.layers(model)[0].why_not


def runs_on_ours(model):
    return all(each.is_accelerated for each in at.layers(model))
