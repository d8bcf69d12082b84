"""A solver's kernel is tuned and followed like any other."""

import numpy as np
import pytest

import autotune_lib as at
from autotune_lib.campaign.config import load_campaign
from autotune_lib.campaign.jobs import jobs_of
from autotune_lib.campaign.summary import label
from autotune_lib.campaign.work import Work
from autotune_lib.database import store
from autotune_lib.programs.stored_values import fewest_bytes
from tests.solvers.systems import poisson, residual, right_side, solve


@pytest.fixture(params=["time", "energy"])
def objective(request):
    """Energy is read from the mock, which knows only the emulated GPU."""
    for name in ("emulated", "watts") if request.param == "energy" else ():
        request.getfixturevalue(name)
    return request.param


@pytest.mark.filterwarnings("ignore:spmv .* is chosen for time")
def test_a_solve_follows_its_records(objective, tune, put, tmp_path):
    A, b, use = (
        at.SparseMatrix(matrix := poisson(6, spread=2)),
        right_side(36),
        {"op": "cg", "preconditioner": "jacobi"},
    )
    result = tune(
        A._state.matrix,
        operations=[use],
        strategy="hierarchical",
        max_evaluations=2,
        objective=objective,
        energy="winner" if objective == "energy" else "none",
    )
    assert len(result.trials) == 2 and not any(trial.failure for trial in result.trials)
    store.merge_into(database := tmp_path / "tuned.sqlite", result.records)
    with at.options(database=database, objective=objective):
        found = at.explain("cg", A, put(b), M="jacobi")
        x, info = solve("cg", A, put(b), M="jacobi")
    assert found.basis == "record" and found.parameters in [record.parameters for record in result.records]
    assert info == 0 and residual(matrix, x, b) <= 1e-5


def test_a_recorded_solve_tunes_its_product_too(emulated, array):
    with at.options(record="calls"):
        solve("minres", poisson(3), array(right_side(9)), M="jacobi")
        solve("gmres", poisson(3), array(right_side(9, 3)))
    (job,) = jobs_of(load_campaign(None, {"matrices": "calls"}))
    wanted = ["spmv float64", "minres float64 jacobi", "spmm float64 width 4", "gmres float64 width 4"]
    assert sorted(map(label, job.work.cases(job.matrix.load(np)))) == sorted(wanted)


@pytest.mark.parametrize(("spread", "dtype", "size"), [(1, "float64", 1), (2, "float32", 4), (2, "float64", 8)])
def test_a_campaigns_values_need_as_many_bytes_as_the_users(device, spread, dtype, size):
    matrix = at.SparseMatrix(poisson(15, spread=spread).astype(dtype).astype("float64"))._state.matrix
    with device.setup():
        measured = [Work(random_values=flag).as_measured(matrix.moved(device.xp)) for flag in (False, True)]
        assert [fewest_bytes(device, each.values_as("float64")) for each in measured] == [size, 8]
