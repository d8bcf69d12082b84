"""Ordinary PyTorch Geometric models, their training step, and a CUDA graph of it as a user of PyG would make one."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch_geometric import nn

import autotune_lib as at
from benchmarks.training.own_layers import OWN_LAYERS

HEADS, CLASSES, WARM_UP_STEPS = 4, 32, 2
_PNA = ["mean", "min", "max", "std"], ["identity", "amplification", "attenuation"]
LAYERS: dict[str, Callable[[int], Any]] = {
    "gcn": lambda width: nn.GCNConv(width, width, cached=True),
    "sage": lambda width: nn.SAGEConv(width, width),
    # PyG waits for the GPU to add self loops, which no CUDA graph can.
    "gat": lambda width: nn.GATConv(width, width // HEADS, HEADS, add_self_loops=False),
    "transformer": lambda width: nn.TransformerConv(width, width // HEADS, HEADS),
    "gin": lambda width: nn.GINConv(nn.MLP([width] * 3, norm=None)),
    "looped_gat": lambda width: nn.GATConv(width, width // HEADS, HEADS),
    "ResGatedGraphConv": lambda width: nn.ResGatedGraphConv(width, width),
    "FiLMConv": lambda width: nn.FiLMConv(width, width),
    "GENConv": lambda width: nn.GENConv(width, width),
    "PNAConv": lambda width: nn.PNAConv(width, width, *_PNA, deg=torch.ones(32, dtype=torch.int64)),
    "CGConv": nn.CGConv,
    **{each.__name__: each for each in OWN_LAYERS},
}


class Recipe(NamedTuple):
    kind: str
    depth: int = 3
    width: int = 128
    has_norms: bool = False


class Model(torch.nn.Module):
    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        norm = torch.nn.LayerNorm if recipe.has_norms else torch.nn.Identity
        self.layers = torch.nn.ModuleList(LAYERS[recipe.kind](recipe.width) for _ in range(recipe.depth))
        self.norms = torch.nn.ModuleList(norm(recipe.width) for _ in range(recipe.depth))
        self.head = torch.nn.Linear(recipe.width, CLASSES)
        self.edge_features: list[Tensor] = []  # of the first layer, if it takes any

    def forward(
        self, x: Tensor, edges: Tensor, labels: Tensor, members: Tensor | None = None, spare: int = 0
    ) -> Tensor:
        """The loss. The first nodes have the labels, or else the graphs of which the nodes are `members`.

        Whoever pads a batch by hand puts the padding into `spare` more graphs.
        """
        others = self.edge_features
        for layer, norm in zip(self.layers, self.norms, strict=True):
            x, *others = found if isinstance(found := layer(x, edges, *others), tuple) else (found, *others)
            x = norm(x).relu()
        x = x if members is None else nn.global_mean_pool(x, members, len(labels) + spare)
        return torch.nn.functional.cross_entropy(self.head(x[: len(labels)]), labels)


def new_model(recipe: Recipe, is_ours: bool, place: str) -> Any:
    """All start from the same parameters."""
    torch.manual_seed(0)
    model = Model(recipe).to(place)
    return at.accelerate(model) if is_ours else model


def step_of(model: Any, is_capturable: bool = False) -> Callable[..., Tensor]:
    optimizer = torch.optim.Adam(model.parameters(), fused=True, capturable=is_capturable)

    def step(*inputs: Any) -> Tensor:
        optimizer.zero_grad()
        (loss := model(*inputs)).backward()
        optimizer.step()
        return loss.detach()

    return step


def captured(step: Callable[[], Tensor]) -> Callable[[], Tensor]:
    """As torch's manual has it: the first steps run on a side stream, and the later ones are replays."""
    graph, stream, losses = torch.cuda.CUDAGraph(), torch.cuda.Stream(), list[Tensor]()

    def replayed() -> Tensor:
        if len(losses) < WARM_UP_STEPS:
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):
                losses.append(step())
            torch.cuda.current_stream().wait_stream(stream)
            return losses[-1]
        if len(losses) == WARM_UP_STEPS:
            with torch.cuda.graph(graph):
                losses.append(step())
        graph.replay()
        return losses[-1]

    return replayed


def random_data(nodes: int, place: str, width: int = 128) -> tuple[Tensor, Tensor]:
    torch.manual_seed(1)
    return torch.randn(nodes, width, device=place), torch.randint(CLASSES, (nodes,), device=place)
