"""python examples/graph_transformer.py: two multi-head attention layers, beside the same in PyTorch Geometric."""

import copy

import torch
from torch_geometric.nn import TransformerConv

import autotune_lib as at

NODES, EDGES, HEADS, WIDTH = 2000, 20_000, 4, 16
place = "cuda" if torch.cuda.is_available() else "cpu"


def attend(layer: TransformerConv, x: torch.Tensor, A: at.SparseMatrix) -> torch.Tensor:
    q, k, v = (project(x).view(-1, HEADS, WIDTH) for project in (layer.lin_query, layer.lin_key, layer.lin_value))
    return at.attention(A, q, k, v).flatten(1) + layer.lin_skip(x)


torch.manual_seed(0)
edge_index, x = torch.randint(NODES, (2, EDGES), device=place), torch.randn(NODES, HEADS * WIDTH, device=place)
labels = torch.randint(HEADS * WIDTH, (NODES,), device=place)
first, second = (TransformerConv(HEADS * WIDTH, WIDTH, HEADS).to(place) for _ in range(2))
A = at.SparseMatrix.from_edge_index(edge_index, NODES)

ours = attend(second, attend(first, x, A).relu(), A)

# PyG's side is in float64. In float32 on the CPU, the first exp of a process is now and then 1e-4 off.
exact = [copy.deepcopy(layer).double() for layer in (first, second)]
theirs = exact[1](exact[0](x.double(), edge_index).relu(), edge_index)

results = []
for y, layers in ((ours, [first, second]), (theirs, exact)):
    parameters = [parameter for layer in layers for parameter in layer.parameters()]
    results.append((y, torch.autograd.grad(torch.nn.functional.cross_entropy(y, labels), parameters)))
torch.testing.assert_close(*results, atol=1e-5, rtol=1e-4, check_dtype=False)
print("Outputs and gradients match PyTorch Geometric's TransformerConv.")
