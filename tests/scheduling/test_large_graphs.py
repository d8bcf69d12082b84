"""When calls take the rows by their communities, and when a pick is checked against cuSPARSE at once."""

import dataclasses
import shutil
from types import SimpleNamespace

import numpy as np
import pytest

import autotune_lib as at
from autotune_lib import paths
from autotune_lib.matrix.generators import Uniform
from autotune_lib.ops.sparse import Request
from autotune_lib.programs import communities
from autotune_lib.programs.candidate import Candidate
from autotune_lib.runtime import ladder
from autotune_lib.selection import cost_model, probe, reordering
from autotune_lib.selection.choice import Basis
from autotune_lib.tuning import finals
from tests.emulation.device import DeviceArrays
from tests.kernels.configurations import problem_of
from tests.kernels.dense_runner import default_of
from tests.matrices import planted
from tests.scheduling.conftest import stored
from tests.scheduling.test_ladder import serving

pytestmark = pytest.mark.usefixtures("emulated", "in_step")
GRAPH, RANDOM = planted(edges=30_000), Uniform(generate="uniform", nodes=1000, edges=40_000).build(np)


@pytest.fixture(autouse=True)
def times(tmp_path, monkeypatch, replace_specs):
    """Small graphs count as overflowing L2. Returns what each kind of contender takes, and the orders looked for."""
    shutil.copytree(paths.SPECS, tmp_path / "specs")
    spec = tmp_path / "specs" / "spmm" / "spmm_rows.yaml"
    spec.write_text(spec.read_text().replace("nnz >= 1000000 and", "nnz >= 1000 and"))
    replace_specs(tmp_path / "specs")
    monkeypatch.setattr(cost_model, "_cache_bytes", lambda variables: variables["multiprocessors"])
    monkeypatch.setattr(cost_model, "LAUNCH_US", 0)
    monkeypatch.setattr(cost_model, "_STEP_US", 0)
    reordering._without_communities.clear()
    found = SimpleNamespace(ordered=50, unordered=100, vendor=110, searches=[])

    def time_us(timing_round, candidate):
        timing_round._problem.bind(candidate)
        return (
            found.vendor
            if candidate.is_vendors
            else found.ordered
            if reordering.reorders(candidate)
            else found.unordered
        )

    def search(device, matrix, search=communities._search):
        found.searches.append(matrix.shape)
        return search(device, matrix)

    monkeypatch.setattr(probe.TimingRound, "_time_us", time_us)
    monkeypatch.setattr(communities, "_search", search)
    return found


@pytest.fixture
def long_calls(monkeypatch):
    monkeypatch.setattr(cost_model, "_LONG_CALL_US", 0)


def fresh(matrix):
    return dataclasses.replace(matrix)


@pytest.mark.parametrize(("ordered_us", "is_kept"), [(96, True), (98, False)])
def test_a_long_call_keeps_the_order_for_a_gain_of_three_percent(use, times, long_calls, ordered_us, is_kept):
    times.ordered = ordered_us
    found = use("spmm", fresh(GRAPH)).explain()
    assert (found.basis, found.parameters["sort_window"] == 0, len(times.searches)) == ("probe", is_kept, 1)
    assert len(found.timings) <= 4 and not stored()


def test_a_long_call_that_would_lose_runs_the_vendor(use, times, long_calls, monkeypatch):
    monkeypatch.setattr("autotune_lib.selection.sources._SURE_GAIN", 100)
    times.vendor = 90
    found = use("spmm", fresh(RANDOM)).call()
    assert found.kernel.startswith("cusparse") and all(
        each.parameters.get("sort_window") != 0 for each in found.timings
    )


def test_a_check_waits_for_the_callers_work_and_never_runs_in_a_capture(emulated, use, long_calls, monkeypatch):
    waits = []
    monkeypatch.setattr(DeviceArrays, "stream", lambda *_: 11)
    monkeypatch.setattr(emulated, "wait_for", waits.append)
    assert use("spmm", fresh(GRAPH)).explain().basis == "probe" and 11 in waits
    monkeypatch.setattr(DeviceArrays, "stream", lambda *_: emulated.stream)
    each = use("spmm", fresh(GRAPH))
    each.run()
    emulated.capturing = True
    assert serving(each.run()).basis is Basis.ESTIMATE


@pytest.mark.parametrize("settings", [{"mode": "estimate"}, {"deterministic": True}], ids=str)
@pytest.mark.parametrize(("matrix", "is_ordered"), [(GRAPH, True), (RANDOM, False)], ids=["communities", "none"])
def test_the_modes_that_time_nothing_take_an_order_that_exists(use, long_calls, settings, matrix, is_ordered):
    with at.options(**settings):
        found = use("spmm", fresh(matrix)).call()
    assert not found.timings and (found.parameters.get("sort_window") == 0) == is_ordered


def test_short_calls_pay_for_the_order_before_the_probe(use, times, monkeypatch):
    monkeypatch.setattr(ladder, "_CALLS_BEFORE_PROBE", 3)
    monkeypatch.setattr(ladder, "_RETRY_CALLS", 1)
    monkeypatch.setattr(reordering, "_COMMUNITIES_US", (6 * ladder.LEAST_CALL_US / ladder._CHECK_PAYBACK, 0))
    each = use("spmm", fresh(GRAPH))
    assert each.explain().basis == "estimate"
    assert serving(each.run(5)).basis is Basis.ESTIMATE and not times.searches
    choice = serving(each.run(3))
    assert (choice.basis, choice.candidate.parameters["sort_window"]) == (Basis.PROBE, 0) and not stored()


def test_without_memory_for_an_order_only_deterministic_mode_fails(use, long_calls, monkeypatch):
    def full(*_):
        raise MemoryError("the GPU is full")

    monkeypatch.setattr(communities, "_search", full)
    with at.options(mode="estimate"):
        assert use("spmm", fresh(GRAPH)).call().parameters.get("sort_window") != 0
    with at.options(deterministic=True), pytest.raises(MemoryError):
        use("spmm", fresh(GRAPH)).run()


@pytest.mark.parametrize(("unordered_us", "kept"), [(10.2, [1]), (10.4, [0, 1])])
def test_a_campaign_records_an_order_only_beside_its_rival_and_for_a_gain(emulated, unordered_us, kept):
    problem = problem_of(emulated, GRAPH, "spmm", Request("float32", 4))
    default = default_of(problem, "spmm_rows").parameters
    raced = [
        finals.Finalist(Candidate("spmm_rows", default | {"sort_window": window}), None, None, None, time_us)
        for window, time_us in [(0, 10), (1, unordered_us)]
    ]
    assert [each.candidate.parameters["sort_window"] for each in finals._worth_keeping(problem, raced)] == kept


def test_a_pipeline_passes_over_a_kernel_that_takes_no_values_from_the_call(emulated):
    problem = problem_of(emulated, GRAPH, "attention", Request("float32", 32))

    def best(step, from_vendor):
        return [default_of(step, name) for name in ("spmm_panels", f"{step.case.op}_rows") if step.case.op in name]

    assert problem.composites(best)[0].steps()["spmm"].kernel == "spmm_rows"
