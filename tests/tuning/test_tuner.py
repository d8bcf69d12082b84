"""Live searches through Kernel Tuner, and their replay."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace
from typing import get_args

import numpy as np
import pytest
from kernel_tuner import interface
from kernel_tuner.searchspace import Searchspace

import autotune_lib as at
from autotune_lib.api.sparse_matrix import wrap
from autotune_lib.database import store
from autotune_lib.ops.case import Case
from autotune_lib.specs.registry import specs_for
from autotune_lib.tuning.backends import prepare_backend
from autotune_lib.tuning.journal import Journal, Journals, add_ending
from autotune_lib.tuning.replay import replay
from autotune_lib.tuning.results import Trial
from autotune_lib.tuning.settings import Settings, Strategy
from tests.kernels.configurations import STRUCTURED
from tests.matrices import signed, with_diagonals
from tests.records import ELL
from tests.tuning.conftest import MATRIX
from tests.tuning.toy import DOES_NOT_COMPILE, SKIPS_LAST_ROW


def test_every_real_kernel_is_tuned_and_the_winner_is_dispatched(tune, put, tmp_path, monkeypatch):
    matrix = with_diagonals(200, 200, [-3, 0, 1, 2, 9])
    result = tune(matrix, strategy="random_sample", max_evaluations=2)
    assert [trial for trial in result.trials if trial.failure] == []
    not_for_graphs = {spec.name for spec in specs_for("spmv", "float64")} - {
        "spmv_teams",
        "spmv_communities",
        *STRUCTURED,
    }
    assert {record.kernel for record in result.records} > not_for_graphs

    store.merge_into(tmp_path / "tuned.sqlite", result.records)
    A, x = wrap(matrix), signed(200)
    with at.options(database="tuned.sqlite"):
        found = at.explain("spmv", A, put(x))
        np.testing.assert_allclose((A @ put(x)).get(), A.to_scipy() @ x, atol=1e-13)
    best = min(result.records, key=lambda record: record.time_us)
    assert (found.kernel, found.parameters, found.basis) == (best.kernel, best.parameters, "record")

    monkeypatch.setattr("autotune_lib.gpu.cusparse.version", lambda: "13.1.0")
    with at.options(database="tuned.sqlite"):
        found = at.explain("spmv", wrap(matrix), put(x))
    assert (found.kernel, found.basis, found.expected_gain) == (best.kernel, "hint", None)


@pytest.mark.parametrize("backend", ["cupy", pytest.param("pycuda", marks=pytest.mark.gpu)])
def test_wrong_and_broken_configurations_are_recorded_and_the_run_goes_on(toy, tune, backend):
    if backend == "pycuda":
        pytest.importorskip("pycuda")
    toy(block_sizes=[32, 64, 2048], flaws=[0, SKIPS_LAST_ROW, DOES_NOT_COMPILE])
    result = tune(backend=backend)
    failures = {(trial.parameters["block_size"], trial.parameters["flaw"]): trial.failure for trial in result.trials}
    assert len(failures) == 9
    for block_size in (32, 64):
        assert failures[block_size, 0] is None
        assert failures[block_size, SKIPS_LAST_ROW].startswith("wrong result: out[89] is nan, where -1.777")
        assert "compil" in failures[block_size, DOES_NOT_COMPILE]
    assert failures[2048, 0]
    assert [record.parameters["flaw"] for record in result.records if record.kernel == "toy"] == [0]


def test_the_faster_of_ours_and_the_vendors_wins(emulated, toy, tune):
    toy(spare_blocks=[5, 0])
    ours, vendor = tune().records
    assert (ours.parameters, ours.vendor_us) == ({"block_size": 32, "flaw": 0, "spare_blocks": 0}, vendor.time_us)
    emulated.vendor_us = 0.5
    assert tune().records[0].kernel.startswith("cusparse")


def test_a_half_written_journal_loses_one_trial(toy, tune, tmp_path):
    toy(spare_blocks=[0, 1])
    assert (tune().new_trials, tune().new_trials) == (4, 0)
    journal = tmp_path / "trials.jsonl"
    journal.write_bytes(journal.read_bytes()[:-30])
    assert (tune().new_trials, tune().new_trials, tune(dtypes="float32").new_trials) == (1, 0, 4)


@pytest.mark.parametrize("strategy", sorted(set(get_args(Strategy)) - {"brute_force", "eatss"}))
def test_every_strategy_keeps_to_its_budget_live_and_replayed(toy, tune, strategy):
    toy(flaws=[0, SKIPS_LAST_ROW], spare_blocks=range(12))
    live = tune(strategy=strategy, max_evaluations=20)
    assert 1 < len(live.trials) <= 20
    assert tune(strategy=strategy, max_evaluations=20).new_trials <= 20 - len(live.trials)

    recorded = tune(journal="all.jsonl")
    replayed = replay(recorded, Settings(strategy=strategy, max_evaluations=20))
    assert 1 < len(replayed.trials) <= 20 < len(recorded.trials)
    assert all(trial in recorded.trials for trial in replayed.trials)


@pytest.mark.parametrize("strategy", sorted(set(get_args(Strategy)) - {"brute_force", "eatss"}))
def test_every_strategy_takes_configurations_that_have_no_neighbour(toy, tune, strategy):
    toy(block_sizes=[32, 64, 96, 128], spare_blocks=range(4))
    recorded = tune()
    apart = [
        each for each in recorded.trials if each.parameters["block_size"] == 32 + 32 * each.parameters["spare_blocks"]
    ]
    assert (
        0
        < len(
            replay(recorded.model_copy(update={"trials": apart}), Settings(strategy=strategy, max_evaluations=3)).trials
        )
        <= 3
    )


def test_kernel_tuner_is_unchanged_while_a_search_runs(toy, tune, monkeypatch):
    seen, begin = [], Journal.begin

    def looking(*arguments):
        seen.append((interface.Searchspace, "hierarchical" in interface.strategy_map))
        return begin(*arguments)

    toy()
    monkeypatch.setattr(Journal, "begin", looking)
    tune(strategy="hierarchical")
    assert set(seen) == {(Searchspace, False)}


def test_threads_replay_as_each_would_alone(toy, tune):
    toy(spare_blocks=range(12))
    recorded, folder = tune(), Path.cwd()
    settings = [Settings(strategy=name, max_evaluations=6) for name in ("random_sample", "pso", "hierarchical")] * 2
    with ThreadPoolExecutor(len(settings)) as pool:
        together = list(pool.map(lambda each: replay(recorded, each).trials, settings))
    assert together == [replay(recorded, each).trials for each in settings]
    assert Path.cwd() == folder


def test_a_hierarchical_search_may_use_up_its_space(toy, tune):
    toy(flaws=[0, SKIPS_LAST_ROW])
    result = tune(strategy="hierarchical")
    assert len(result.trials) == len(replay(result, Settings(strategy="hierarchical")).trials) == 4


def test_an_exhaustive_replay_finds_the_recorded_winners(toy, tune):
    toy(flaws=[0, SKIPS_LAST_ROW])
    recorded = tune()
    toy(block_sizes=[128])  # today's spec plays no part
    replayed = replay(recorded, Settings())
    assert replayed.records == [record.model_copy(update={"origin": "replayed"}) for record in recorded.records]


def test_a_format_with_too_much_padding_is_skipped(toy, tune):
    toy()
    result = tune(with_diagonals(90, 90, range(70, 89)))
    assert result.trials == [] and "toy: ELL would store" in result.skipped[0]


@pytest.mark.parametrize(("energy", "trials", "records"), [("none", 0, 0), ("winner", 0, 2), ("all", 2, 2)])
def test_energy_is_measured_where_asked(emulated, toy, tune, watts, energy, trials, records):
    toy()
    result = tune(MATRIX, energy=energy)
    assert sum(trial.energy_uj is not None for trial in result.trials) == trials
    assert sum(record.energy_uj == pytest.approx(300 * record.time_us) for record in result.records) == records


@pytest.mark.parametrize(("dtype", "diagonals"), [("float32", range(-2, 3)), ("bfloat16", range(-20, 30))])
def test_attention_is_tuned_against_both_pipelines(tune, dtype, diagonals):
    matrix = with_diagonals(70, 90, diagonals)
    use = {"op": "attention", "widths": 16, "bias": True}
    result = tune(matrix, operations=use, dtypes=dtype, strategy="random_sample", max_evaluations=1)
    assert [trial for trial in result.trials if trial.failure] == []
    vendors = {"cusparse_pipeline"} if dtype == "float32" else set()
    assert {record.kernel for record in result.records} >= {"attention_fused", "attention_pipeline", *vendors}


def test_a_pipelines_record_is_dispatched_and_checked(tune, put, tmp_path):
    matrix, q = with_diagonals(70, 70, range(-2, 3)), put(signed(280).reshape(70, 4))
    result = tune(matrix, operations="attention", widths=4, strategy="random_sample", max_evaluations=1)
    (record,) = (record for record in result.records if record.kernel == "attention_pipeline")
    tampered = record.parameters | {"spmm": {"kernel": "spmm_rows", "parameters": {"lanes": "1; #error"}}}
    for change, kernel in [({}, "attention_pipeline"), ({"parameters": tampered}, "attention_fused")]:
        store.merge_into(tmp_path / "tuned.sqlite", [record.model_copy(update=change)])
        with at.options(database="tuned.sqlite"):
            plan = at.plan("attention", wrap(matrix), q, q, q)
        assert f"kernel: {kernel}" in str(plan.explanation)
        np.testing.assert_allclose(plan(q, q, q).get(), at.attention(wrap(matrix), *[q.get()] * 3), atol=1e-13)


def test_a_card_whose_uuid_has_a_zero_byte_is_taken(emulated, monkeypatch):
    from kernel_tuner.backends import cupy

    runtime = SimpleNamespace(getDevice=lambda: 0)
    monkeypatch.setattr(cupy, "cp", SimpleNamespace(cuda=SimpleNamespace(runtime=runtime)))
    prepare_backend("cupy")
    assert str(cupy.uuid.UUID(bytes=b"cut short")) == "emulated"


def test_a_trial_that_timed_out_is_tried_again_only_with_more_time(tmp_path):
    def journal(timeout_s):
        return Journals(tmp_path / "trials.jsonl", "", Settings(timeout_s=timeout_s)).of(Case("spmv", "float32", ""))

    trial = Trial(kernel=ELL.name, parameters={"n": 1})
    add_ending(tmp_path / "trials.jsonl", journal(5)._line(ELL, trial) | {"timeout_s": 5}, "hangs")
    assert (journal(5).get(ELL, {"n": 1}).failure, journal(6).get(ELL, {"n": 1})) == ("hangs", None)
