"""Mini-batches as PyG's loaders give them. `n_id` names each node in the large graph, with the seeds first."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch_geometric.data import Data

SEEDS, GRAPHS, _GRAPH_NODES = 1024, 128, (10, 50)  # in a batch, and the least and most in each graph, as in molecules


def sampled(edge_index: Tensor, nodes: int, count: int, fan_outs: Sequence[int]) -> Iterator[Data]:
    """`edge_index` is sorted by target. Neighbours are drawn with replacement, and repeats dropped."""
    torch.manual_seed(2)
    place = edge_index.device
    starts = torch.searchsorted(edge_index[1].contiguous(), torch.arange(nodes + 1, device=place))
    lengths, local = starts.diff(), torch.empty(nodes, dtype=torch.int64, device=place)
    for _ in range(count):
        reached = frontier = torch.randperm(nodes, device=place)[:SEEDS]
        local.fill_(-1)[frontier] = torch.arange(len(frontier), device=place)
        edges = []
        for fan_out in fan_outs:
            targets = frontier[lengths[frontier] > 0, None]
            draws = torch.randint(2**62, (len(targets), fan_out), device=place) % lengths[targets]
            edges.append(edge_index[:, (starts[targets] + draws).unique()])
            frontier = edges[-1][0, local[edges[-1][0]] < 0].unique()
            local[frontier] = torch.arange(len(reached), len(reached) + len(frontier), device=place)
            reached = torch.cat([reached, frontier])
        yield Data(n_id=reached, edge_index=local[torch.cat(edges, 1)])


def small_graphs(nodes: int, count: int, place: str) -> Iterator[Data]:
    """Random trees with their edges in both directions. Only their nodes' features are from the large graph."""
    torch.manual_seed(2)
    for _ in range(count):
        sizes = torch.randint(*_GRAPH_NODES, (GRAPHS,), device=place)
        members = torch.repeat_interleave(sizes)
        roots, own = (sizes.cumsum(0) - sizes)[members], torch.arange(len(members), device=place)
        parents = roots + torch.randint_like(own, 2**62) % (own - roots).clamp(min=1)
        edges = torch.stack([own, parents])[:, own != roots]
        yield Data(n_id=torch.randint_like(own, nodes), edge_index=torch.cat([edges, edges.flip(0)], 1), batch=members)
