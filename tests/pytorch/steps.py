"""Training scripts that run once as they are and once through `at.graphed`."""

import copy

import pytest

import autotune_lib as at
from tests.pytorch.cases import torch

pyg = pytest.importorskip("torch_geometric")
nn, F = pyg.nn, torch.nn.functional
WIDTH, CLASSES, SEEDS, GRAPHS = 6, 3, 5, 4


def graph(nodes, edges, random):
    """Self loops are rare, since on a GPU PyG takes the weight of either of two on one node."""
    x = torch.randn(nodes, WIDTH, generator=random, dtype=torch.float64)
    edge_index, y = (
        torch.randint(most, shape, generator=random) for most, shape in ((nodes, (2, edges)), (CLASSES, (nodes,)))
    )
    edge_index[1] = torch.where(torch.eq(*edge_index), edge_index[1] + torch.arange(edges), edge_index[1]) % nodes
    return pyg.data.Data(x, edge_index, torch.rand(edges, WIDTH, generator=random, dtype=torch.float64), y)


def sampled(place, sizes=(20, 23, 19, 22, 24, 21, 18, 22)):
    """Batches as a NeighborLoader gives them."""
    random = torch.Generator().manual_seed(0)
    for nodes in sizes:
        batch = graph(nodes, 2 * nodes + int(torch.randint(9, (), generator=random)), random)
        batch.update(
            {"batch_size": SEEDS, "n_id": torch.arange(nodes) + 1, "num_sampled_nodes": [SEEDS, nodes - SEEDS]}
        )
        yield batch.to(place)


def small_graphs(place, count=8):
    random = torch.Generator().manual_seed(0)
    for _ in range(count):
        graphs = [
            graph(nodes, 2 * nodes, random) for nodes in torch.randint(2, 12, (GRAPHS,), generator=random).tolist()
        ]
        for each in graphs:
            each.y, each.name = each.y[:1], str(float(each.x[0, 0]))
        yield pyg.data.Batch.from_data_list(graphs).to(place)


def whole(place, count=8):
    data = graph(20, 50, torch.Generator().manual_seed(0))
    data.train_mask = torch.arange(20) % 3 == 0
    return [data.to(place)] * count


def on_mask(model, data):
    return F.cross_entropy(model(data.x, data.edge_index)[data.train_mask], data.y[data.train_mask])


def on_seeds(model, batch):
    return F.cross_entropy(model(batch.x, batch.edge_index)[: batch.batch_size], batch.y[: batch.batch_size])


def stepping(loss_of):
    def make(model, optimizer):
        def step(batch):
            optimizer.zero_grad()
            loss = loss_of(model, batch)
            loss.backward()
            optimizer.step()
            return loss

        return step

    return make


def sage():
    return nn.GraphSAGE(WIDTH, 4, 2, CLASSES)


def adam(parameters):
    return torch.optim.Adam(parameters, 0.01, eps=1e-4, fused=True)


def train_alike(
    place, batches, make_step, make_model=sage, make_optimizer=adam, between=None, prepare=at.accelerate, **close
):
    """Compares every result and the final state. Returns `why_not` after each call."""
    torch.manual_seed(0)
    first, outcomes, reasons, batches = make_model().to(place, close.pop("dtype", torch.float64)), [], [], list(batches)
    for is_graphed in (False, True):
        model = copy.deepcopy(first)
        optimizer, results = make_optimizer(model.parameters()), []
        step = make_step(prepare(model) if is_graphed else model, optimizer)
        step = at.graphed(step) if is_graphed else step
        for number, batch in enumerate(batches):
            if between:
                between(number, model, optimizer)
            results.append(step(batch))
            reasons += [step.why_not] if is_graphed else []
        outcomes.append((results, model.state_dict(), [each.grad for each in model.parameters()]))
    torch.testing.assert_close(outcomes[1], outcomes[0], **close)
    return reasons
