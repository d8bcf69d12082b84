"""cuSPARSE serves calls only where its result has been checked."""

import numpy as np
import pytest

import autotune_lib as at
from autotune_lib.api.sparse_matrix import wrap
from autotune_lib.gpu import cusparse
from autotune_lib.programs import verification
from tests.emulation import libraries
from tests.emulation.device import DeviceArray
from tests.scheduling.conftest import MATRIX, Use, stored

pytestmark = pytest.mark.usefixtures("in_step")


def spoil(monkeypatch, change):
    """Changes the results of SpMV's COO_ALG1, which the shipped records make the first to be tried."""
    run = libraries.Spmv._run

    def spoilt(self, rows, columns, values, shape, dtype, algorithm, x, y, *scalars):
        run(self, rows, columns, values, shape, dtype, algorithm, x, y, *scalars)
        if algorithm == "COO_ALG1":
            change(libraries._at(y, shape[0], dtype))

    monkeypatch.setattr(libraries.Spmv, "_run", spoilt)


def on_device(values, dtype="float64"):
    return DeviceArray(np.array(values, dtype))


@pytest.mark.parametrize("mode", ["probe", "auto", "online", "replay"])
def test_a_wrong_algorithm_never_serves_a_call(emulated, monkeypatch, mode):
    emulated.vendor_us = 0.01
    spoil(monkeypatch, lambda y: np.multiply(y, 1.001, out=y))
    with at.options(mode=mode, probe_ms=0.01):
        kernel = Use(on_device).call(200).kernel
    assert kernel.startswith("cusparse") and kernel != "cusparse_coo_alg1"
    assert all(each.kernel != "cusparse_coo_alg1" for decision in stored() for each in decision.ranked(1))


def test_a_stored_decision_is_checked_with_today_s_cusparse(emulated, monkeypatch):
    emulated.vendor_us = 0.01
    with at.options(mode="probe", probe_ms=0.01):
        assert Use(on_device).call().kernel == "cusparse_coo_alg1"
        verification._passed.clear()
        spoil(monkeypatch, lambda y: y.fill(0))
        assert Use(on_device).call().kernel != "cusparse_coo_alg1"


def test_one_that_flushes_subnormal_sums_serves_no_float32(emulated, monkeypatch):
    spoil(monkeypatch, lambda y: np.multiply(y, abs(y) >= 2.0**-126, out=y))
    with at.options(mode="replay"):
        kernels = [
            at.explain("spmv", wrap(MATRIX), on_device(np.ones(MATRIX.shape[1]), t)).kernel for t in ("f8", "f4")
        ]
    assert kernels[0] == "cusparse_coo_alg1" != kernels[1] and kernels[1].startswith("cusparse")


def test_another_thread_may_pass_a_check_during_the_lookup(emulated):
    class Interrupting:
        def __eq__(self, other):
            verification._passed.append("another thread's")
            return False

    verification._passed.extend([Interrupting(), Interrupting()])
    with at.options(mode="replay"):
        assert at.explain("spmv", wrap(MATRIX), on_device(np.ones(MATRIX.shape[1]))).kernel.startswith("cusparse")


def test_no_gain_is_claimed_over_another_cusparse_and_the_check_comes_before_the_probe(emulated, monkeypatch):
    emulated.vendor_us = 0.01
    monkeypatch.setattr(cusparse, "version", lambda: "13.1.0")
    monkeypatch.setattr("autotune_lib.selection.sources._is_unsure", lambda _: False)
    first = (use := Use(on_device)).call(1000)
    assert (first.basis, first.expected_gain) == ("estimate", None)
    assert use.call(8000).kernel.startswith("cusparse") and not stored()


def test_a_decision_beside_another_cusparse_is_not_followed(emulated, monkeypatch):
    with at.options(mode="probe", probe_ms=0.01):
        assert Use(on_device).call().basis == "probe"
    with at.options(mode="estimate"):
        assert Use(on_device).call().basis == "probe"
        monkeypatch.setattr(cusparse, "version", lambda: "13.1.0")
        found = Use(on_device).call()
    assert (found.basis, found.expected_gain) == ("estimate", None)


@pytest.mark.parametrize("mode", ["auto", "probe", "replay"])
def test_every_mode_works_without_cusparse(emulated, monkeypatch, mode):
    emulated.vendor_us = 0.01
    monkeypatch.setattr(cusparse, "version", lambda: "")
    with at.options(mode=mode, probe_ms=0.01):
        assert Use(on_device).call(300).kernel.startswith("spmv")
