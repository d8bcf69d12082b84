"""python examples/gcn.py: a two-layer GCN, beside the same model in PyTorch Geometric."""

import torch
from torch_geometric.nn import GCNConv

import autotune_lib as at

NODES, EDGES, WIDTHS = 2000, 20_000, (64, 128, 16)
place = "cuda" if torch.cuda.is_available() else "cpu"


def with_loops(edge_index: torch.Tensor) -> tuple[at.SparseMatrix, torch.Tensor]:
    """The graph with one loop on each node, and each node's degree to the power -1/2."""
    loops = torch.arange(NODES, device=place).expand(2, -1)
    A = at.SparseMatrix.from_edge_index(torch.cat([edge_index[:, edge_index[0] != edge_index[1]], loops], 1), NODES)
    return A, (A @ torch.ones(NODES, 1, device=place)).rsqrt()


def convolve(layer: GCNConv, x: torch.Tensor, A: at.SparseMatrix, scales: torch.Tensor) -> torch.Tensor:
    """Scaling the features, and not the edges, leaves the matrix with no values to read."""
    return scales * (A @ (scales * layer.lin(x))) + layer.bias


torch.manual_seed(0)
edge_index, x = torch.randint(NODES, (2, EDGES), device=place), torch.randn(NODES, WIDTHS[0], device=place)
labels = torch.randint(WIDTHS[2], (NODES,), device=place)
first, second = GCNConv(*WIDTHS[:2]).to(place), GCNConv(*WIDTHS[1:]).to(place)
graph = with_loops(edge_index)

ours = convolve(second, convolve(first, x, *graph).relu(), *graph)
theirs = second(first(x, edge_index).relu(), edge_index)
parameters = [*first.parameters(), *second.parameters()]
gradients = [torch.autograd.grad(torch.nn.functional.cross_entropy(y, labels), parameters) for y in (ours, theirs)]
torch.testing.assert_close((ours, gradients[0]), (theirs, gradients[1]), atol=1e-5, rtol=1e-4)
print("Outputs and gradients match PyTorch Geometric's GCNConv.")
