"""`at.graphed` pads batches of changing sizes where that is exact, and nowhere else."""

import pytest

import autotune_lib as at
from autotune_lib.gpu.driver import GpuError
from tests.conftest import HAS_GPU
from tests.pytorch.cases import torch
from tests.pytorch.steps import (
    CLASSES,
    GRAPHS,
    SEEDS,
    WIDTH,
    F,
    adam,
    graph,
    nn,
    on_seeds,
    pyg,
    sage,
    sampled,
    small_graphs,
    stepping,
    train_alike,
)

checkpoint = pytest.importorskip("torch.utils.checkpoint").checkpoint
MODELS = {
    "sage": sage,
    "sage, max": lambda: nn.GraphSAGE(WIDTH, 4, 2, CLASSES, aggr="max", normalize=True),
    "gcn": lambda: nn.GCN(WIDTH, 4, 2, CLASSES, norm="batch_norm", jk="cat"),
    "gat": lambda: nn.GAT(WIDTH, 4, 2, CLASSES, heads=2, norm="layer_norm", norm_kwargs={"mode": "node"}),
    "transformer": lambda: nn.TransformerConv(WIDTH, CLASSES, 2, concat=False, beta=True),
    "gin": lambda: nn.GIN(WIDTH, 4, 2, CLASSES, norm="batch_norm"),
}


def compiled(model):
    return torch.compile(at.accelerate(model), backend="inductor" if HAS_GPU else "aot_eager")


@pytest.mark.parametrize("name", MODELS)
def test_sampled_batches(on_device, name):
    assert train_alike(on_device, sampled(on_device), stepping(on_seeds), MODELS[name])[4:] == [""] * 4


@pytest.mark.parametrize("name", ["sage", "transformer", "gin"])
def test_layers_that_are_not_accelerated(on_device, name):
    assert not train_alike(on_device, sampled(on_device), stepping(on_seeds), MODELS[name], prepare=lambda m: m)[-1]


@pytest.mark.parametrize(
    ("make", "extra"),
    [
        (lambda: nn.GATConv(WIDTH, CLASSES, edge_dim=WIDTH), lambda batch: batch.edge_attr),
        (lambda: nn.GINEConv(torch.nn.Linear(WIDTH, CLASSES)), lambda batch: batch.edge_attr),
        (lambda: nn.GCNConv(WIDTH, CLASSES), lambda batch: batch.edge_attr[:, 0]),
        (lambda: nn.RGCNConv(WIDTH, CLASSES, 2), lambda batch: (batch.edge_attr[:, 0] > 0.5).long()),
    ],
)
def test_features_of_edges(on_device, make, extra):
    def loss_of(model, batch):
        return F.cross_entropy(model(batch.x, batch.edge_index, extra(batch))[:SEEDS], batch.y[:SEEDS])

    assert not train_alike(on_device, sampled(on_device), stepping(loss_of), make)[-1]


class Classifier(torch.nn.Module):
    def __init__(self, pool):
        super().__init__()
        self.layers, self.pool = MODELS["gin"](), pool

    def forward(self, x, edge_index, members):
        return self.pool(self.layers(x, edge_index), members)


POOLS = (nn.global_mean_pool, nn.global_add_pool, nn.global_max_pool)


def on_graphs(model, batch):
    return F.cross_entropy(model(batch.x, batch.edge_index, batch.batch), batch.y) * batch.num_graphs


@pytest.mark.parametrize(
    ("pool", "prepare"),
    [*((pool, at.accelerate) for pool in POOLS), (nn.global_mean_pool, compiled)],
)
def test_small_graphs_with_pooling_and_batch_normalisation(on_device, pool, prepare):
    reasons = train_alike(
        on_device, small_graphs(on_device), stepping(on_graphs), lambda: Classifier(pool), prepare=prepare
    )
    assert reasons[5:] == [""] * 3


def test_small_new_graphs_are_captured_on_our_kernels(on_device):
    models = []
    prepare = lambda model: models.append(model) or at.accelerate(model)  # noqa: E731
    assert not train_alike(on_device, sampled(on_device), stepping(on_seeds), prepare=prepare)[-1]
    assert all(each.is_accelerated for each in at.layers(models[0]))


def test_a_batch_that_is_put_together_by_hand(on_device):
    batches = [pyg.data.Data(each.x, each.edge_index, y=each.y, batch=each.batch) for each in small_graphs(on_device)]
    batches[-1].batch, batches[-1].y = batches[-1].batch.clamp(max=GRAPHS - 2), batches[-1].y[:-1]

    def loss_of(model, batch):
        return model(batch.x, batch.edge_index, batch.batch).square().mean()

    reasons = train_alike(on_device, batches, stepping(loss_of), lambda: Classifier(nn.global_mean_pool))
    assert not reasons[-2] and reasons[-1]


def test_a_compiled_model_on_sampled_batches(on_device):
    assert not train_alike(on_device, sampled(on_device), stepping(on_seeds), MODELS["gat"], prepare=compiled)[-1]


@pytest.mark.parametrize("layer", [nn.SAGEConv, nn.GATConv])
def test_heterogeneous_batches(on_device, layer):
    """A GAT's self loops join the first nodes of two types, and so depend on their numbers."""
    random, batches = torch.Generator().manual_seed(0), []
    for users, items in zip((9, 12, 10, 11, 13, 8, 10), (15, 14, 17, 15, 13, 16, 18), strict=True):
        batch = pyg.data.HeteroData(user={"x": graph(users, 1, random).x}, item={"x": graph(items, 1, random).x})
        ids = torch.stack([torch.randint(count, (users + items,), generator=random) for count in (users, items)])
        batch["user", "buys", "item"].edge_index, batch["item", "to", "user"].edge_index = ids, ids.flip(0)[:, 2:]
        batches.append(batch.to(on_device))

    def loss_of(model, batch):
        users = model[0]((batch["item"].x, batch["user"].x), batch["item", "user"].edge_index)
        return model[1]((users, batch.x_dict["item"]), batch.edge_index_dict["user", "buys", "item"])[:SEEDS].sum()

    def make():
        return torch.nn.ModuleList(layer((WIDTH, WIDTH), WIDTH) for _ in range(2))

    reason = train_alike(on_device, batches, stepping(loss_of), make)[-1]
    assert "adds self loops" in reason if layer is nn.GATConv else not reason


class Scaled(nn.MessagePassing):
    def forward(self, x, edge_index):
        return self.propagate(edge_index, x=x)

    def message(self, x_j, index, size_i):
        return x_j * pyg.utils.softmax(x_j, index, None, size_i)


class Divided(Scaled):
    def message(self, x_j, size_i):
        return x_j + 1e-6 / size_i


@pytest.mark.parametrize("layer", [Scaled, Divided])
def test_a_message_may_only_pass_the_number_of_nodes_on(on_device, layer):
    step = ending_in(lambda out, batch, own=layer(): own(out, batch.edge_index)[:SEEDS].square().sum())  # noqa: B008
    reason = train_alike(on_device, sampled(on_device, range(20, 28)), step)[-1]
    assert "uses the number of nodes" in reason if layer is Divided else not reason


def test_the_trial_runs_leave_no_trace(on_device):
    def make_step(model, optimizer):
        squares = torch.zeros(5000, device=on_device)
        next(model.parameters()).register_hook(lambda grad: squares.add_(grad.square().sum()) is None or None)
        step = stepping(on_seeds)(model, optimizer)
        return lambda batch: step(batch) + squares[0]

    assert not train_alike(on_device, sampled(on_device), make_step)[-1]


EXACT = {
    "a loss on all nodes": lambda out, batch: F.cross_entropy(out, batch.y, label_smoothing=0.1),
    "log-probabilities": lambda out, batch: F.nll_loss(out.log_softmax(-1), batch.y, reduction="sum"),
    "a squared error": lambda out, batch: F.mse_loss(out, batch.x[:, :CLASSES]),
    "means": lambda out, batch: out.square().mean() + out.mean(0).sum() + out.sum(dim=(0, 1)) / out.shape[1],
    "edges": lambda out, batch: (out[batch.edge_index[0]] * out[batch.edge_index[1]]).sum(-1).sigmoid().mean(),
    "chosen rows": lambda out, batch: out[batch.y[:SEEDS] - 1].square().sum(),
    "ids from 1": lambda out, batch: (out * F.embedding(batch.n_id - 1, out.new_ones(30, CLASSES))).square().mean(),
    "gathered": lambda out, batch: out.gather(1, (batch.n_id[:, None] - 1).clamp(max=2)).mean(),
    "selected": lambda out, batch: out.index_select(0, batch.y[:SEEDS]).square().sum(),
    "a checkpoint": lambda out, batch: (
        checkpoint(F.dropout, out, 0.0, use_reentrant=False, preserve_rng_state=False).square().mean()
    ),
    "a standardised feature": lambda out, batch: (out * (1 - batch.n_id[:, None].clamp(max=1)).mul(1e3).exp()).mean(),
    "a safe division": lambda out, batch: (out / (out.norm(dim=1, keepdim=True) + 1))[:SEEDS].sum(),
}


def ending_in(end):
    return stepping(lambda model, batch: end(model(batch.x, batch.edge_index), batch))


@pytest.mark.parametrize("name", EXACT)
def test_other_steps_that_can_be_padded(on_device, name):
    assert not train_alike(on_device, sampled(on_device), ending_in(EXACT[name]))[-1]


class Centred(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, grad):
        return grad - grad.mean(0)


INEXACT = {
    "num_nodes": lambda out, batch: out[:SEEDS].sum() / batch.num_nodes,
    "num_edges": lambda out, batch: out[:SEEDS].sum() / batch.num_edges,
    "len(out)": lambda out, batch: out[:SEEDS].sum() / len(out),
    "out.shape[0]": lambda out, batch: out[:SEEDS].sum() / out.shape[0],
    "out.size(0)": lambda out, batch: out[:SEEDS].sum() + 1e-9 * out.size(0),
    "out.numel()": lambda out, batch: out[:SEEDS].sum() / out.numel(),
    "softmax(0)": lambda out, batch: out.softmax(0)[:SEEDS].square().sum(),
    "softmax(axis=0)": lambda out, batch: out.softmax(axis=0)[:SEEDS].square().sum(),
    "-torch.inf": lambda out, batch: out.masked_fill(out < out.mean(1, True), -torch.inf).softmax(1)[:SEEDS, 0].sum(),
    "max_norm": lambda out, batch: (out * F.embedding(batch.n_id - 1, out.new_ones(30, 3), max_norm=1.0)).mean(),
    "out[-2:]": lambda out, batch: out[-2:].sum(),
    "out[SEEDS:]": lambda out, batch: out[SEEDS:].square().sum(),
    "amax(0)": lambda out, batch: out.amax(0).sum(),
    "out.T @ out": lambda out, batch: (out.T @ out).sum(),
    "out @ out.T": lambda out, batch: (out @ out.T).mean(),
    "flip": lambda out, batch: out.flip(0)[:SEEDS].sum(),
    "reshape": lambda out, batch: out.T.reshape(-1, CLASSES)[:SEEDS].square().sum(),
    "out / batch.x": lambda out, batch: (out / batch.x[:, :1])[:SEEDS].tanh().sum(),
    "out[batch.y]": lambda out, batch: out[batch.y - 1].square().sum(),
    "Centred": lambda out, batch: Centred.apply(out)[:SEEDS].square().sum(),
    "use_reentrant=True": lambda out, batch: checkpoint(torch.sin, out, use_reentrant=True)[:SEEDS].sum(),
    "use_reentrant=False": lambda out, batch: checkpoint(torch.mean, out.sin(), use_reentrant=False),
    "num_sampled_nodes": lambda out, batch: out[: batch.num_sampled_nodes[1]].sum(),
}


@pytest.mark.parametrize("text", INEXACT)
def test_steps_that_must_not_be_padded(on_device, text):
    reasons = train_alike(on_device, sampled(on_device, range(20, 28)), ending_in(INEXACT[text]))
    assert all(reasons) and (text in reasons[-1] or text in ("num_sampled_nodes", "Centred")), reasons[-1]


def test_a_norm_over_the_whole_graph_is_not_padded(on_device):
    def make():
        return nn.GraphSAGE(WIDTH, 4, 2, CLASSES, norm="layer_norm")

    assert all(train_alike(on_device, sampled(on_device, range(20, 28)), stepping(on_seeds), make))


def test_a_batch_with_fewer_nodes_than_the_slice_runs_plainly(on_device):
    reasons = train_alike(on_device, sampled(on_device, (20, 21, 22, 23, 24, SEEDS - 1, 22)), stepping(on_seeds))
    assert list(map(bool, reasons[-3:])) == [False, True, False]


def test_results_for_each_node_lose_their_padding(on_device):
    def make_step(model, _):
        return torch.no_grad()(lambda batch: {"scores": model(batch.x, batch.edge_index), "ids": batch.edge_index})

    assert not train_alike(on_device, sampled(on_device), make_step)[-1]


def test_a_few_capacities_serve_sizes_that_vary_widely(on_device):
    model = at.accelerate(sage().to(on_device, torch.float64))
    step = at.graphed(stepping(on_seeds)(model, adam(model.parameters())))
    reasons = [(step(batch), step.why_not)[1] for batch in sampled(on_device, [*range(10, 700, 23), 15, 300, 40])]
    assert sum(len(variant.slots) for variant in step._variants) <= 5 and reasons[-3:] == [""] * 3


@pytest.mark.skipif(HAS_GPU, reason="it would end the process's use of the GPU")
def test_an_id_that_would_name_a_padding_node_is_an_error(on_device):
    model, batches = at.accelerate(sage().double()), list(sampled(on_device))
    step = at.graphed(stepping(on_seeds)(model, adam(model.parameters())))
    batches[-1].edge_index[0, 0] = batches[-1].num_nodes
    for batch in batches[:-1]:
        step(batch)
    with pytest.raises(GpuError, match="device-side assert"):
        step(batches[-1])


def test_padding_cannot_overflow_an_exponential(on_device):
    """Each real node has two neighbours, and a padding node another number."""

    def loss_of(model, batch):
        ones = torch.ones_like(batch.edge_attr[:, :1])
        degrees = torch.zeros_like(batch.x[:, :1]).index_add(0, batch.edge_index[1], ones)
        return (model(batch.x, batch.edge_index) * (1e4 * (degrees - 2).abs()).exp())[:SEEDS].square().sum()

    batches = list(sampled(on_device, range(20, 28)))
    for each in batches:
        each.edge_index, each.edge_attr = each.edge_index[:, : 2 * len(each.x)].clone(), each.x.repeat(2, 1)
        each.edge_index[1] = torch.arange(2 * len(each.x)) // 2
    assert not train_alike(on_device, batches, stepping(loss_of))[-1]


def test_the_trial_compares_a_step_that_draws_random_numbers(on_device, monkeypatch):
    monkeypatch.setattr("autotune_lib.integrations.graphed.padding_rules.PaddingRules._allows", lambda *_: True)
    model = at.accelerate(nn.GATConv(WIDTH, CLASSES, dropout=0.5).to(on_device, torch.float64))
    make_step = ending_in(lambda out, batch: (out + torch.randn_like(out)).softmax(0)[:SEEDS].square().sum())
    step = at.graphed(make_step(model, adam(model.parameters())))
    for batch in sampled(on_device, range(20, 28)):
        step(batch)
    assert "other results" in step.why_not and model.dropout == 0.5
