"""What a training step's calls cost the host, as counts."""

import pytest

import autotune_lib as at
from autotune_lib.cli.benchmark import both_passes
from tests.conftest import HAS_GPU
from tests.counting import counted
from tests.pytorch.cases import COLUMNS, ROWS, matrix, tensors, torch
from tests.pytorch.layers import LAYERS, inputs, pair

pytestmark = pytest.mark.skipif(HAS_GPU, reason="torch runs a GPU's backward pass on another thread")


def step(A, x, grad):
    return torch.autograd.grad(at.spmm(A, x), x, grad)


def test_a_steady_spmm_with_its_backward_pass(emulated, on_device):
    A, (x,), grad = matrix(), tensors(on_device, [(5, 4)], "float32"), torch.ones(4, 4)
    (expected,), _ = step(A, x, grad), step(A, x, grad)
    with counted(emulated) as counts:
        (found,) = step(A, x, grad)
    assert found.equal(expected) and (counts.launches, counts.waits) == (2, 0)
    assert counts.calls <= 40, counts.functions


def test_a_new_matrix_waits_once_to_check_its_ids(emulated, on_device):
    edges, (x,), grad = torch.tensor([COLUMNS, ROWS]), tensors(on_device, [(5, 4)], "float32"), torch.ones(4, 4)
    step(at.SparseMatrix.from_edge_index(edges, (5, 4)), x, grad)
    with counted(emulated) as counts:
        step(at.SparseMatrix.from_edge_index(edges, (5, 4)), x, grad)
    assert (counts.launches, counts.waits) == (3, 1)
    assert counts.calls <= 100, counts.functions


def test_a_layer_on_a_new_mini_batch(emulated, on_device):
    (_, layer), (x, edges) = pair(LAYERS["sage"][0], on_device), inputs(on_device)
    layer(x, edges).sum().backward()
    with counted(emulated) as counts:
        layer(x, edges.clone()).sum().backward()
    assert (counts.launches, counts.waits) == (3, 0)
    assert counts.calls <= 105, counts.functions


def test_the_benchmark_s_empty_function_does_the_same_work(on_device):
    A = at.SparseMatrix.from_edges([0, 0, 1], [0, 1, 1], [1.0, 2.0, 3.0])
    for call in both_passes(A, torch.ones(2)).values():
        assert call()[0].tolist() == [[1] * 16, [5] * 16]
