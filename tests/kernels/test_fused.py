"""The kernels of autograd and of the further scores at the edges of their tiles, against the tuner's references.

tests/pytorch holds those references to finite differences and to PyTorch Geometric.
"""

import dataclasses

import numpy as np
import pytest

from autotune_lib.gpu import compiler
from autotune_lib.matrix.dtypes import BYTES
from autotune_lib.ops.sparse import Request
from autotune_lib.programs.candidate import Candidate
from autotune_lib.programs.verification import mistake_on
from autotune_lib.specs import table
from autotune_lib.specs.registry import catalogue
from tests.kernels.configurations import FUSED, problem_of
from tests.kernels.dense_runner import default_of, shuffled
from tests.matrices import around, with_row_lengths

# Widths that fill a head's lanes, that leave some idle, that allow no wide load, and the widest.
REQUESTS = [
    Request("float32", 8, heads=8, values=True),
    Request("float32", 32, heads=4, score="gat", bias=True, dropout=True, reduce="min"),
    Request("float64", 7, heads=3, score="gatv2", edges=True, shared_bias=True, values=True),
    Request("bfloat16", 24, heads=5, edges=True, bias=True, dropout=True),
    Request("float16", 40, score="gatv2", dropout=True, wide_values=True),
    Request("float32", 6, value_width=10, heads=2, shared_bias=True, reduce="min"),
    Request("float16", 1, heads=3, score="gat", shared_bias=True, values=True),
    Request("float32", 511, heads=2),
    Request("float64", 256, heads=2, score="gat"),
]
TURNS = [(name, turn) for name in FUSED for turn in range(len(REQUESTS))]


def configured(device, name, turn, lengths=(3, 5)):
    """Each turn has another request, and a legal configuration that is far from the last."""
    request, spec = REQUESTS[turn], catalogue()[name]
    if name == "attention_heads":
        request = request._replace(heads=max(2, request.heads))
    matrix = with_row_lengths(lengths, 30, weighted=turn % 2 == 0)
    problem = problem_of(device, shuffled(matrix) if turn % 3 else matrix, spec.file.operation, request)
    legal = table.legal(problem.space(spec)).where("piece_length <= 32")
    return problem, legal[(turn + 1) * 7919 % len(legal)]


def check(problem, candidate):
    bound, device = problem.bind(candidate), problem.device
    for sample in (problem.sample(), problem.operation.awkward_sample(problem.matrix, problem.case, device.xp)):
        assert mistake_on(sample, device, bound) is None, (problem.case, candidate)


@pytest.mark.parametrize(("name", "turn"), TURNS)
def test_tile_edges(device, name, turn, any_order):
    with device.setup():
        _, c = configured(device, name, turn)
        hub = 2 * c["block_size"] // c["lanes"] * c["piece_length"]
        lengths = [0, *around(c["unroll"], c["lanes"], c["piece_length"]), 0, 3 * c["piece_length"], 2 * hub + 1, 1]
        problem, _ = configured(device, name, turn, lengths)
        check(problem, Candidate(name, c))
        check(problem, default_of(problem, name))


@pytest.mark.parametrize(("name", "turn"), TURNS)
def test_compiles(emulated, name, turn):
    problem, configuration = configured(emulated, name, turn)
    source = problem.space(catalogue()[name]).source(configuration)
    assert name.encode() in compiler.compiled(source, name, "sm_90" if turn % 2 else "sm_80")[0]


@pytest.mark.parametrize("name", FUSED)
def test_the_check_notices_a_lost_entry(device, name):
    with device.setup():
        problem, _ = configured(device, name, 0, [40] * 30)
        columns = problem.matrix.indices.copy()
        columns[::7] = columns[1]
        other = problem_of(device, dataclasses.replace(problem.matrix, indices=columns), problem.case.op, REQUESTS[0])
        assert "was expected" in mistake_on(problem.sample(), device, other.bind(default_of(other, name)))


@pytest.mark.parametrize("name", FUSED)
@pytest.mark.parametrize("dtype", BYTES)
def test_the_default_is_legal_for_every_head_that_fits(emulated, name, dtype):
    spec, matrix = catalogue()[name], with_row_lengths([3, 50], 30)
    for width in np.unique([*range(1, 40), *around(64, 128, 255), 200, *[258, 300, 511, 512] * (dtype != "float64")]):
        for fields in ({"heads": 2}, {"heads": 7, "edges": True}, {"heads": 64, "score": "gat"}):
            space = problem_of(emulated, matrix, spec.file.operation, Request(dtype, int(width), **fields)).space(spec)
            assert space.is_legal(space.default()), (width, fields)
