"""What each mode measures, stores and reuses."""

import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

import autotune_lib as at
from autotune_lib import paths
from autotune_lib.cli.main import app
from autotune_lib.database import store
from autotune_lib.ops.sparse import Request
from autotune_lib.selection import options
from autotune_lib.selection.estimate import Estimate
from tests.kernels.configurations import problem_of
from tests.matrices import SMALL, csr, with_row_lengths
from tests.scheduling.conftest import CALLS, stored

pytestmark = pytest.mark.usefixtures("in_step")
AMPLE = {"probe_ms": 60_000}


@pytest.mark.parametrize("op", CALLS)
def test_a_probe_is_stored_and_every_mode_reuses_it(use, op):
    with at.options(mode="probe", **AMPLE):
        first = use(op).call()
    (decision,) = stored()
    assert first.basis == "probe" and len(first.timings) > 1
    assert [each.time_us for each in first.timings] == sorted(t.time_us for t in decision.timings if t.time_us)
    assert f"{first.timings[-1].time_us:.1f} us: {first.timings[-1].kernel}" in str(first)
    for mode in ("auto", "estimate", "probe", "replay"):
        with at.options(mode=mode):
            assert use(op).call() == first
    assert stored() == [decision]


def test_reuse_measures_nothing(emulated, use):
    with at.options(mode="probe"):
        use().call()
        emulated.timed = 0
        use().call(3)
    with at.options(probe_ms=0.01):
        use().call(200)
    assert emulated.timed == 0


def test_the_estimate_never_measures(emulated, use):
    with at.options(mode="estimate", probe_ms=0.01):
        assert use().call(200).basis == "estimate"
    assert (emulated.timed, stored()) == (0, [])


@pytest.mark.parametrize("op", CALLS)
def test_a_miss_in_replay_mode_goes_to_the_vendor(use, op):
    with at.options(mode="replay"):
        found = use(op).call()
    assert (found.basis, found.kernel.startswith("cusparse")) == (
        ("default", False) if op == "softmax" else ("vendor", True)
    )
    assert stored() == []


@pytest.mark.parametrize(("vendor_over_ours", "margin", "is_ours"), [(1.06, 0.95, 1), (1.04, 0.95, 0), (1.04, 1, 1)])
def test_the_guardrail(emulated, use, monkeypatch, vendor_over_ours, margin, is_ours):
    with at.options(mode="probe", margin=margin, **AMPLE):
        emulated.vendor_us = vendor_over_ours * use().call().time_us
        monkeypatch.setenv("XDG_CACHE_HOME", "another")
        assert use().call().kernel.startswith("cusparse") != is_ours
    with at.options(margin=0.5):
        assert "no kernel of ours took at most 0.5 times" in use().call().why


@pytest.mark.parametrize(
    ("columns", "kernel"), [([2, 0, 1, 1], "cusparse_csr_alg3"), ([2, 0, 2, 1], "cusparse_coo_alg4")]
)
def test_repeated_entries_avoid_the_algorithm_that_fails_on_them(use, columns, kernel):
    with at.options(mode="replay", database=empty_database()):
        assert use("spmm", csr([0, 3, 3, 4], columns, [1, 2, 3, 4], (3, 3))).call().kernel == kernel


def empty_database():
    store.merge_into(path := Path("empty.sqlite"), [])
    return path


def test_a_spent_budget_still_times_both_sides(use):
    with at.options(mode="probe", **AMPLE):
        use(matrix=with_row_lengths([3, 0, 9, 6] * 20, 70, distinct=True)).call()  # loading is not charged
    with at.options(mode="probe", probe_ms=1e-6):
        kernels = [each.kernel for each in use().call().timings]
    assert sorted(kernel.startswith("cusparse") for kernel in kernels) == [False, True]


def test_a_costly_matrix_is_probed_on_a_sample(use):
    with at.options(mode="probe", probe_ms=0.01):
        found = use(matrix=with_row_lengths([1, 2, 7, 30] * 1500, 900, distinct=True)).call()
    assert 0.1 < stored()[0].sampled_share < 0.3 and "% of the entries" in found.why


def test_auto_probes_once_use_has_paid_for_it_and_a_plan_stays(emulated, use):
    with at.options(probe_ms=0.3):
        matrix = use()
        plan = at.plan("spmv", matrix.A, *matrix.operands)
        assert (matrix.call(140).basis, emulated.timed) == ("estimate", 0)
        assert matrix.call(40).basis == "probe"
        emulated.timed = 0
        matrix.call(200)
        assert (emulated.timed, len(stored()), plan.explanation.basis) == (0, 1, "estimate")
        assert at.plan("spmv", matrix.A, *matrix.operands).explanation.basis == "probe"


@pytest.mark.parametrize("mode", ["auto", "online"])
def test_nothing_is_measured_or_compiled_in_a_capture(emulated, use, mode):
    with at.options(mode=mode, probe_ms=0.01):
        matrix = use()
        first, emulated.capturing, compiled = matrix.call(), True, len(emulated.compiled)
        assert (matrix.call(300), emulated.timed, len(emulated.compiled)) == (first, 0, compiled)
        emulated.capturing = False
        assert matrix.call(100).basis in ("probe", "online")


@pytest.mark.parametrize("mode", ["auto", "probe", "online", "replay"])
def test_deterministic_mode_ignores_timings_and_decisions(emulated, use, mode):
    with at.options(deterministic=True):
        first = use().call()
    emulated.vendor_us = 0.1
    with at.options(mode="probe"):
        assert use().call().kernel.startswith("cusparse")
    emulated.timed = 0
    with at.options(deterministic=True, mode=mode, probe_ms=0.01):
        assert (use().call(150), emulated.timed) == (first, 0)


def test_a_decision_for_edited_or_illegal_kernels_is_not_used(use):
    with at.options(mode="probe"):
        use().call()
    (path,) = paths.cache_folder().glob("decisions/*")
    fields = json.loads(path.read_text())
    ours = fields["timings"][0]
    for change in ({"source_hash": "older"}, {"parameters": ours["parameters"] | {"block_size": "1; #error"}}):
        path.write_text(json.dumps(fields | {"timings": [ours | change]}))
        assert use().call().basis == "estimate"


def test_db_shows_decisions_with_their_times(use):
    with at.options(mode="probe"):
        found = use().call()
    for command in (["db"], ["db", "list"]):
        text = CliRunner().invoke(app, command).stdout
        assert f"* {found.time_us:9.1f} us  {found.kernel}" in text and "spmv float64, 80 x 70" in text
        assert all(f"{each.time_us:.1f} us  {each.kernel}" in text for each in found.timings)
        assert json.loads(CliRunner().invoke(app, [*command, "--json"]).stdout)["method"] == "probe"


@pytest.mark.parametrize(("name", "value"), [("mode", "fast"), ("margin", 0), ("probe_ms", float("nan"))])
def test_a_bad_setting_is_named(monkeypatch, name, value):
    with pytest.raises(ValueError, match=f"{name} is"), at.options(**{name: value}):
        pass
    monkeypatch.setenv(f"AUTOTUNE_{name.upper()}", str(value))
    with pytest.raises(ValueError, match=f"AUTOTUNE_{name.upper()} is"):
        options._from_environment.__wrapped__()


@pytest.mark.parametrize("mode", ["probe", "online"])
def test_a_first_call_adds_to_its_output_once(put, in_step, mode):
    A, x, y = at.SparseMatrix(SMALL), put([1, 2, 3]), put([1, 1, 1])
    with at.options(mode=mode, probe_ms=1):
        for calls in range(1, 60):
            assert at.spmv(A, x, beta=1, out=y).get().tolist() == [1 + 7 * calls, 1, 1 + 18 * calls]


@pytest.mark.parametrize("op", ["spmv", "spmm", "sddmm"])
def test_the_shortlist_is_a_part_of_the_spaces_that_has_their_best(emulated, op):
    problem = problem_of(emulated, with_row_lengths([3, 0, 90, 50] * 200, 700), op, Request("float32", 128))
    short, whole = (Estimate(problem, options.Options(), is_whole=is_whole) for is_whole in (False, True))
    assert sum(map(len, short.tables)) < sum(map(len, whole.tables))
    assert next(short.kernels()).time_us == pytest.approx(next(whole.kernels()).time_us, rel=0.01)
