"""Tuning for energy, and picking from the front at run time."""

import gc
import warnings
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import autotune_lib as at
from autotune_lib.api.sparse_matrix import wrap
from autotune_lib.database import objectives, store
from autotune_lib.gpu.driver import GpuError
from autotune_lib.gpu.energy import EnergySensor
from autotune_lib.tuning.settings import Settings
from tests.tuning.conftest import MATRIX

FRONT = [SimpleNamespace(time_us=t, energy_uj=e) for t, e in [(10, 100), (10.4, 90), (12, 75), (20, 60), (11, None)]]


@pytest.mark.parametrize(
    ("objective", "slowdown", "time"),
    [("time", None, 10), ("energy", None, 20), ("edp", None, 12), ("energy", 1.05, 10.4), ("energy", 0.05, 10.4)],
)
def test_the_pick_from_a_front(objective, slowdown, time):
    assert objectives.ranked(FRONT, objective, Settings(max_slowdown=slowdown).max_slowdown)[0].time_us == time


@pytest.fixture
def slower_is_cooler(emulated, watts, monkeypatch):
    """Power falls with the cube of a launch's time."""

    def read(sensor, device, launch, stream, *steps, read=EnergySensor.read):
        watts[device.gpu.uuid] = 300 / device.graph_of(launch, 1, stream).time_us() ** 3 + 1
        return read(sensor, device, launch, stream, *steps)

    monkeypatch.setattr(EnergySensor, "read", read)


def test_one_tuning_serves_every_objective(slower_is_cooler, toy, tune, put):
    toy(block_sizes=[32], spare_blocks=[0, 1, 20])
    store.merge_into(path := Path("front.sqlite"), tune(objective="energy", energy="winner").records)
    A, x = wrap(MATRIX), put(np.ones(50))
    for settings, spare_blocks in [
        ({}, 0),
        ({"objective": "energy"}, 20),
        ({"objective": "edp", "max_slowdown": 1.05}, 1),
    ]:
        with at.options(database=path, **settings), warnings.catch_warnings(action="error"):
            explanation = at.explain("spmv", A, x)
            np.testing.assert_allclose((A @ x).get(), A.to_scipy() @ np.ones(50))
        assert explanation.parameters["spare_blocks"] == spare_blocks
        assert ("uJ a call" in str(explanation)) == bool(settings)


def test_a_search_that_measures_every_trial_heads_for_the_least_energy(slower_is_cooler, toy, tune):
    toy(block_sizes=[32], spare_blocks=range(30))
    result = tune(objective="energy", energy="all", strategy="hierarchical", max_evaluations=14)
    assert objectives.ranked(result.records, "energy")[0].parameters["spare_blocks"] == 29


@pytest.mark.parametrize(
    ("op", "operands"), [("spmm", [50]), ("sddmm", [90, 50]), ("softmax", []), ("attention", [90, 50, 50])]
)
def test_every_operation_has_the_energy_objective(emulated, watts, tune, put, op, operands):
    result = tune(operations=op, widths=8, objective="energy", energy="winner", strategy="eatss", max_evaluations=2)
    store.merge_into(path := Path("front.sqlite"), result.records)
    arrays = [put(np.ones((rows, 8))) for rows in operands] or [put(np.ones(MATRIX.nnz))]
    with at.options(database=path, objective="energy"):
        assert at.explain(op, wrap(MATRIX), *arrays).energy_uj == min(record.energy_uj for record in result.records)
    assert all(trial.reading.sensor for trial in result.trials)


@pytest.mark.parametrize("deterministic", [False, True])
def test_without_an_energy_record_there_is_a_warning(array, deterministic):
    x = array(np.ones(50))
    with at.options(objective="energy", deterministic=deterministic):
        with pytest.warns(UserWarning, match="spmv in float64 is chosen for time"):
            explanation = at.explain("spmv", wrap(MATRIX), x)
        with pytest.warns(UserWarning, match="jacobi_2d in float64 is chosen for time"):
            at.kernel("jacobi_2d")(array(np.ones((3, 3))))
    assert explanation.energy_uj is None and "not for the objective energy" in explanation.why


def test_without_a_sensor_there_is_an_error(emulated, watts, toy, tune):
    toy()
    del watts["GPU-emulated"]
    assert tune(energy="winner").records[0].energy_uj is None
    with pytest.raises(GpuError, match="there is no sensor"):
        tune(objective="edp", energy="winner")
    with pytest.raises(ValueError, match="contradicts"):
        tune(objective="energy", energy="none")


def test_tuning_for_time_outlasts_a_counter_that_never_moves(emulated, watts, toy, tune):
    toy()
    watts["GPU-emulated"] = 0
    assert [record.energy_uj for record in tune(energy="all").records] == [None, None]
    with pytest.raises(GpuError, match="does not move"):
        tune(objective="energy", energy="winner")


def test_kernel_tuners_own_observer_reads_beside_ours_and_sets_nothing(emulated, watts, toy, tune, monkeypatch):
    toy(block_sizes=[32])
    limits = iter(range(700_000, 0, -1))  # someone else changes the limit meanwhile
    monkeypatch.setattr("pynvml.nvmlDeviceGetPowerManagementLimit", lambda _: next(limits))
    written = []
    monkeypatch.setattr("pynvml.nvmlDeviceSetPowerManagementLimit", lambda *arguments: written.append(arguments))
    (trial,) = tune(cross_check=True, energy="all").trials
    gc.collect()
    assert (trial.stock_energy_uj, trial.reading.watts) == pytest.approx((300e6, 300))
    assert not written
