"""A solve's plan keeps its vectors and its graph, and what it has solved before changes no bit."""

import numpy as np
import pytest

import autotune_lib as at
from autotune_lib.programs.device_matrix import DeviceMatrix
from tests.counting import counted
from tests.solvers.systems import METHODS, host, poisson, residual, right_side, solve, suited

EACH = pytest.mark.parametrize("method", METHODS)


@pytest.mark.parametrize(
    ("method", "settings"), [*((method, {}) for method in METHODS), ("minres", {"shift": -0.3}), ("cg", {"maxiter": 9})]
)
@pytest.mark.parametrize("systems", [(), (3,)])
def test_earlier_solves_change_no_bit(put, method, settings, systems):
    """After an easy system it ends a cycle too soon, and after a hard one it takes needless steps."""
    matrix, b = suited(method, 7, spread=2), right_side(49, *systems)
    A, settings = at.SparseMatrix(matrix), {"rtol": 1e-10, "M": "jacobi", **settings}
    plan, (expected, info) = (at.plan(method, A, put(b), **settings), at.plan(method, A, put(b), **settings)(put(b)))
    nearly = put(host(expected) * (1 + 3e-10))
    for earlier in ([put(b), nearly], [put(b)], [put(0 * b)], [put(np.nan * b)]):
        other, _ = plan(*earlier)
        before, (x, found) = host(other), plan(put(b))
        assert found == info and np.array_equal(host(x), host(expected))
        np.testing.assert_array_equal(host(other), before)
    assert (info == 0) == ("maxiter" not in settings)


@EACH
def test_a_short_solve_waits_once_and_builds_nothing(emulated, put, method):
    matrix, b = suited(method, 5), right_side(25)
    plan, given = at.plan(method, matrix, put(b), rtol=1e-6), put(b)
    plan(given), plan(given)
    with counted(emulated) as counts:
        x, info = plan(given)
    assert info == 0 and residual(matrix, host(x), b) <= 1e-6
    assert (counts.waits, counts.graphs) == (1, 0) and counts.launches <= 8 and counts.calls <= 170


def test_a_plan_takes_new_values(put, monkeypatch):
    b, built, build = right_side(64), [], DeviceMatrix.format
    first = plan = at.plan("cg", poisson(8, spread=1), put(b), rtol=1e-9, M="jacobi")
    monkeypatch.setattr(DeviceMatrix, "format", lambda *given: built.append(given[1]) or build(*given))
    for spread in (2, 3):
        plan = plan.with_values((changed := poisson(8, spread=spread)).data)
        x, info = plan(put(b))
        assert info == 0 and residual(changed, host(x), b) <= 1e-9
    assert not built and residual(poisson(8, spread=1), host(first(put(b))[0]), b) <= 1e-9
    with pytest.raises(ValueError, match="values has shape"):
        plan.with_values(np.ones(3))


def test_a_plan_may_be_called_from_its_own_callback(put):
    matrix, b, inner = poisson(4), right_side(16), []

    def callback(_):
        if not inner:
            inner.append(None)
            inner.append(host(plan(put(2 * b))[0]))

    plan = at.plan("cg", matrix, put(b), rtol=1e-9, callback=callback)
    for _ in range(2):
        inner.clear()
        assert residual(matrix, host(plan(put(b))[0]), b) <= 1e-9 and residual(matrix, inner[1], 2 * b) <= 1e-9


@pytest.mark.parametrize("method", ["cg", "gmres"])
def test_overlapping_launches_change_no_bit(device, put, monkeypatch, in_step, method):
    if device.xp is not np and not device.can_overlap:
        pytest.skip("this card cannot overlap launches")
    side, found, chains, chain = 9 if device.xp is np else 200, [], [], device.chain
    matrix, b = suited(method, side, spread=2), right_side(side**2)
    monkeypatch.setattr(device, "chain", lambda calls: chains.append(calls) or chain(calls))
    monkeypatch.setattr("autotune_lib.solvers.served._GAIN", 0)
    for can_overlap in (False, True):
        monkeypatch.setattr(device, "can_overlap", can_overlap)
        found.append(solve(method, matrix, put(b), rtol=1e-12, maxiter=400 if method == "cg" else 20))
        assert {launch.described(*operands)[0].overlaps for launch, operands in chains[-1]} == {can_overlap}
    assert found[0][1] == found[1][1] and np.array_equal(found[0][0], found[1][0])
