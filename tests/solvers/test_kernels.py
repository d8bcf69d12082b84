"""The solvers' kernels by themselves, and SpMV's as a solver uses them."""

import dataclasses
import math

import numpy as np
import pytest

from autotune_lib.matrix.csr import to_host
from autotune_lib.ops.krylov import SUM_SIZE
from autotune_lib.ops.sparse import Request
from autotune_lib.programs.candidate import Candidate
from autotune_lib.programs.stored_values import fewest_bytes
from autotune_lib.programs.verification import mistake_on
from autotune_lib.specs.registry import catalogue
from tests.kernels.configurations import BASIC, covering, problem_of
from tests.kernels.spmv_runner import Runner
from tests.matrices import signed, with_diagonals, with_row_lengths
from tests.solvers.systems import METHODS

SPMV = [name for name in BASIC if name.startswith("spmv")]
SWEEPS = [
    ("float64", "none", 1, (128, 4, 1)),
    ("float32", "jacobi", 4, (512, 1, 2)),
    ("float64", "other", 2, (1024, 2, 1)),
]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("dtype", "preconditioner", "systems", "parameters"), SWEEPS)
def test_the_sweep_that_is_tuned(device, method, dtype, preconditioner, systems, parameters):
    with device.setup():
        problem = problem_of(
            device, with_diagonals(1100, 1100, [0]), method, Request(dtype, systems, preconditioner=preconditioner)
        )
        bound = problem.bind(Candidate(method, dict(zip(catalogue()[method].file.parameters, parameters, strict=True))))
        sample = problem.sample()
        assert mistake_on(sample, device, bound) is None
        sample.poison_outputs()
        assert sample.mistake()


def matrix_for(name, weighted=True):
    if "csr" in name:
        return with_row_lengths([3, 700, 0, 2500, *[5] * 150, 300], 155, weighted)
    return with_diagonals(555, 555, [-40, -1, 0, 1, 2, 7, *range(20, 36)], weighted)


def total(words):
    limbs = words.reshape(4, -1).sum(axis=0).tolist()
    return math.inf if limbs[-1] else sum(limb << 34 * place for place, limb in enumerate(limbs)) / 2**1075


@pytest.mark.parametrize("name", SPMV)
@pytest.mark.parametrize("which", range(4))
def test_inner_products_are_fused_and_keep_their_bits(device, name, which):
    dtype, weighted, configuration = covering(name)[which]
    matrix, count, found = matrix_for(name, weighted), 1 + which % 2, []
    x, partner = (signed(matrix.shape[0], seed).astype(dtype) for seed in (1, 2))
    with device.setup():
        program = problem_of(device, matrix, "spmv", Request(dtype)).bind(Candidate(name, configuration)).program
        launch = program.with_inner_products(count).with_workspace()
        for scale in (1, 1, 1, 2.0**-100, np.nan):
            arrays = [device.xp.asarray(each) for each in (x, 0 * x, partner * scale, np.zeros((2, SUM_SIZE), "int64"))]
            launch(device.stream, *map(device.address, arrays))
            y, sums = to_host(arrays[1]).astype("float64"), to_host(arrays[3])
            found.append(total(sums[0]))
    assert y == pytest.approx(Runner(device, Candidate(name, configuration), matrix, dtype)(x), abs=1e-4)
    assert found == [found[0]] * 3 + [found[0] * 2.0**-100, math.inf] and found[0] == pytest.approx(
        partner @ y, rel=1e-11
    )
    assert total(sums[1]) == pytest.approx(y @ y * (count - 1), rel=1e-11)


def values_of(kind, count):
    levels = {
        "few": np.r_[signed(253), 0.0, -0.0, 1e-40],
        "singles": signed(256).astype("float32"),
        "doubles": signed(256),
    }
    return levels[kind].astype("float64")[np.arange(count) % 256]


@pytest.mark.parametrize(("kind", "size"), [("few", 1), ("singles", 4), ("doubles", 8)])
def test_the_fewest_bytes(device, kind, size):
    values = values_of(kind, 5000)
    with device.setup():
        assert fewest_bytes(device, device.xp.asarray(values)) == size
        values[4321] = 0.1
        assert fewest_bytes(device, device.xp.asarray(values)) == 8


@pytest.mark.parametrize("name", SPMV)
@pytest.mark.parametrize(("dtype", "kind"), [("float64", "few"), ("float64", "singles"), ("float32", "few")])
def test_narrow_values_change_no_bit(device, monkeypatch, name, dtype, kind):
    matrix = dataclasses.replace(matrix := matrix_for(name), values=values_of(kind, matrix.nnz))
    candidate, x = Candidate(name, covering(name)[dtype == "float32"][2]), signed(matrix.shape[1])
    x[17] = np.nan
    (narrow := Runner(device, candidate, matrix, dtype)).check()
    monkeypatch.setattr("autotune_lib.programs.problem.Problem.narrowed", lambda problem: problem)
    wide = Runner(device, candidate, matrix, dtype)
    assert narrow.bound.size_bytes < wide.bound.size_bytes - matrix.nnz
    np.testing.assert_array_equal(narrow(x), wide(x))
