"""The order by communities, and the kernels that need one."""

import dataclasses

import numpy as np
import pytest

from autotune_lib.matrix.csr import inverse_of, to_host
from autotune_lib.matrix.formats.much_used import much_used
from autotune_lib.matrix.formats.stored import Unsuitable
from autotune_lib.matrix.generators import Stencil, Uniform
from autotune_lib.ops.sparse import Request
from autotune_lib.programs.communities import communities
from tests.kernels.configurations import covering, problem_of
from tests.kernels.dense_runner import Runner, default_of, shuffled
from tests.matrices import csr, planted, signed, with_row_lengths

PANELS = {"block_size": 512, "resident": 1, "piece_length": 256, "stage_columns": 512, "least_uses": 3}


def found_in(device, matrix):
    with device.setup():
        found = communities(device, matrix.moved(device.xp))[0]
        return found and [to_host(each) for each in found]


@pytest.mark.parametrize(("seed", "fine", "coarse"), [(1, 15, 60), (2, 30, 30), (3, 10, 100)])
def test_planted_communities_are_found_again(device, seed, fine, coarse):
    matrix = planted(seed=seed, fine=fine, coarse=coarse)
    order, windows = found_in(device, matrix)
    assert sorted(order) == list(range(matrix.shape[0])) and (np.diff(windows[order]) >= 0).all()
    places, rows = inverse_of(order), matrix.entry_rows()
    assert (abs(rows - matrix.indices) <= 2 * coarse).mean() < 0.2
    assert (abs(places[rows] - places[matrix.indices]) <= 2 * coarse).mean() > 0.65
    assert (found_in(device, dataclasses.replace(matrix))[0] == order).all()


@pytest.mark.parametrize(
    "matrix",
    [
        Uniform(generate="uniform", nodes=3000, edges=150_000).build(np),
        Stencil(generate="stencil", points=5, side=60).build(np),
        with_row_lengths([3] * 50, 60),
    ],
    ids=["random", "in order", "not square"],
)
def test_no_order_is_offered_where_none_gains(device, matrix):
    assert found_in(device, matrix) is None
    with device.setup():
        parameters = default_of(problem_of(device, matrix, "spmm", Request("float32", 8)), "spmm_rows").parameters
    with pytest.raises(Unsuitable, match="no order"):
        Runner(device, "spmm", "spmm_rows", matrix, Request("float32", 8), parameters | {"sort_window": 0})


@pytest.mark.parametrize("kernel", ["spmm_rows", "sddmm_rows", "attention_fused"])
def test_the_order_changes_no_bit_of_a_result(device, kernel):
    op, matrix, request = kernel.split("_")[0], shuffled(planted()), Request("float32", 8)
    with device.setup():
        parameters = default_of(problem_of(device, matrix, op, request), kernel).parameters
    plain, ordered = (Runner(device, op, kernel, matrix, request, parameters | {"sort_window": w}) for w in (1, 0))
    inputs = plain.random_inputs(0)
    assert ordered.bound.reorder_us and ordered(*inputs).tobytes() == plain(*inputs).tobytes()


def test_each_part_keeps_its_most_used_columns():
    matrix = csr([0, 8, 12], [5, 1, 5, 2, 2, 2, 1, 1, 0, 3, 3, 1], None, (2, 6))
    used = much_used(matrix, matrix.entry_rows(), 2, least_uses=2, most_columns=2)
    assert (used.columns.tolist(), used.starts.tolist()) == ([1, 2, 3], [0, 2, 3])
    assert used.places.tolist() == [-1, 0, -1, 1, 1, 1, 0, 0, -1, 0, 0, -1]


@pytest.mark.parametrize("turn", range(len(covering("spmm_panels"))))
def test_the_edges_of_panels(device, no_reuse_needed, turn):
    _, weighted, configuration = covering("spmm_panels")[turn]
    piece, stage = configuration["piece_length"], configuration["stage_columns"]
    request = Request(
        "float32", [32, 36, 4][turn % 3], heads=1 + turn % 2, reduce=["sum", "mean", "max", "min"][turn % 4]
    )
    for lengths, cols in [
        ([0, piece - 1, piece, piece + 1, 1, 33 * piece, 0, 3, 4, 5], 2 * stage + 1),
        (np.resize([2, 0, 9, 1], 5 * configuration["block_size"]), 40),
        ([stage * 4, 7], stage),
    ]:
        Runner(device, "spmm", "spmm_panels", with_row_lengths(lengths, cols, weighted), request, configuration).check()


@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_poison_in_a_staged_row_reaches_only_the_rows_that_use_it(device, monkeypatch, poison):
    monkeypatch.setattr(device, "gpu", dataclasses.replace(device.gpu, multiprocessors=1))  # one panel
    matrix = csr([0, 2, 2, 4, 5, 7, 8], [0, 2, 1, 2, 0, 0, 2, 3], signed(8), (6, 4))
    x = np.ones((4, 4))
    x[0] = poison
    result = Runner(device, "spmm", "spmm_panels", matrix, Request("float32", 4), PANELS)(x)[:, 0]
    assert np.isfinite(result).all(axis=1).tolist() == [False, True, True, False, False, True]


def test_panels_give_the_same_bits_every_time(device):
    matrix = planted(edges=90_000)
    runners = [Runner(device, "spmm", "spmm_panels", matrix, Request("float32", 32), PANELS) for _ in range(2)]
    runners[0].check()
    inputs = runners[0].random_inputs(0)
    assert len({runner(*inputs).tobytes() for runner in runners * 2}) == 1


def test_panels_refuse_rows_that_share_no_columns(device):
    with pytest.raises(Unsuitable, match="only 0%"):
        Runner(device, "spmm", "spmm_panels", csr(range(201), range(200), None, (200, 201)), Request("float32", 4))
