"""When the scheduler lets the rows be clustered, and TF32."""

import math
from dataclasses import asdict
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import autotune_lib as at
from autotune_lib.api.sparse_matrix import wrap
from autotune_lib.database import store
from autotune_lib.database.records import Record
from autotune_lib.matrix.formats import row_order
from autotune_lib.matrix.hashing import fingerprint
from autotune_lib.ops.sparse import Request
from autotune_lib.programs.candidate import Candidate
from autotune_lib.runtime import ladder
from autotune_lib.selection import reordering
from autotune_lib.selection.estimate import Estimate
from autotune_lib.selection.options import Options
from tests.kernels.configurations import problem_of
from tests.kernels.dense_runner import default_of
from tests.matrices import shuffled_blocks

pytestmark = pytest.mark.usefixtures("in_step")
TUNED, SIMILAR = shuffled_blocks(6), shuffled_blocks(7)


@pytest.fixture
def clustered(monkeypatch):
    """The matrices that have been clustered, each in a millisecond."""
    seen, ticks = [], iter(range(10**6))

    def cluster_order(matrix, threshold, cluster_order=row_order.cluster_order):
        seen.append(matrix.shape)
        return cluster_order(matrix, threshold)

    row_order._ORDERS.clear()
    monkeypatch.setattr(row_order, "cluster_order", cluster_order)
    monkeypatch.setattr(row_order, "time", SimpleNamespace(perf_counter=lambda: next(ticks) / 1024))
    return seen


def database(device, request):
    """In which reordered tiles take 2 us on TUNED, and the row kernel 12."""
    problem, path = problem_of(device, TUNED, "sddmm", request), Path(f"{request.dtype}{request.tf32}.sqlite")
    tiles = Candidate("sddmm_tiles", default_of(problem, "sddmm_tiles").parameters | {"reorder": 1, "similarity": 30})
    common = dict(gpu=device.gpu.model, fingerprint=fingerprint(TUNED), matrix="blocks", features=problem.features)
    common |= dict(energy_uj=None, vendor=None, vendor_us=None, versions={}, date="2026-01-01", origin="measured")
    records = [
        Record(**common, **asdict(problem.case), **asdict(each), source_hash=problem.source_hash(each), time_us=time)
        for each, time in [(tiles, 2), (default_of(problem, "sddmm_rows"), 12)]
        if problem.accepts(each)
    ]
    store.merge_into(path, records)
    return path


def scores(put, A, dtype="float16"):
    ones = put(np.ones((A.shape[0], 32)), dtype)
    assert (at.sddmm(A, ones, ones).get() == 32).all()
    return at.explain("sddmm", A, ones, ones)


def test_a_record_reorders_at_once_and_says_when_that_has_paid(emulated, put, clustered):
    with at.options(database=database(emulated, Request("float16", 32))):
        explanation = scores(put, wrap(TUNED))
    assert (explanation.kernel, explanation.break_even_calls) == ("sddmm_tiles", math.ceil(1e6 / 1024 / 10))
    assert "break-even: 98 calls" in str(explanation)


def test_another_matrix_is_reordered_only_once_its_calls_have_paid(emulated, put, clustered, monkeypatch):
    monkeypatch.setattr(reordering, "_CLUSTERING_US", (30e6, 0))
    monkeypatch.setattr(ladder, "_PAYBACK", 1e-4)  # which makes that 150 calls of 20 us
    with at.options(database=database(emulated, Request("float16", 32)), probe_ms=0.001):
        A = wrap(SIMILAR)
        assert {scores(put, A).basis for _ in range(145)} == {"estimate"} and not clustered
        assert [scores(put, A) for _ in range(40)][-1].basis == "probe" and clustered


@pytest.mark.parametrize(("mode", "reorders"), [("estimate", False), ("probe", True)])
def test_a_probe_that_was_asked_for_may_reorder(emulated, put, clustered, mode, reorders):
    with at.options(database=database(emulated, Request("float16", 32)), mode=mode):
        scores(put, wrap(SIMILAR))
    assert bool(clustered) == reorders


def test_tiles_are_not_tried_where_no_record_knows_them(emulated, put, clustered):
    with at.options(database=database(emulated, Request("float32", 32)), mode="probe", probe_ms=60_000):
        assert all(each.kernel != "sddmm_tiles" for each in scores(put, wrap(SIMILAR)).timings)
    assert not clustered


@pytest.mark.parametrize(
    ("tuned_with", "allowed", "kernel", "basis"),
    [(True, True, "sddmm_tiles", "record"), (False, True, "sddmm_rows", "record"), (True, False, None, "estimate")],
)
def test_tf32_is_used_only_where_allowed(emulated, put, tuned_with, allowed, kernel, basis):
    with at.options(database=database(emulated, Request("float32", 32, allow_tf32=tuned_with)), allow_tf32=allowed):
        explanation = scores(put, wrap(TUNED), "float32")
    assert explanation.basis == basis and (
        explanation.kernel == kernel if kernel else explanation.kernel != "sddmm_tiles"
    )


@pytest.mark.parametrize(
    ("kernel", "dtype", "counts"),
    [
        ("tiles", "float16", True),
        ("tiles", "float32", False),
        ("strips", "float32", True),
        ("strips", "float64", False),
    ],
)
def test_a_pipeline_is_evidence_only_for_cases_that_its_kernels_take(emulated, kernel, dtype, counts):
    names = {"sddmm": f"sddmm_{kernel}", "softmax": "softmax_rows", "spmm": f"spmm_{kernel}"}
    record = SimpleNamespace(parameters={stage: {"kernel": name} for stage, name in names.items()})
    estimate = Estimate(problem_of(emulated, TUNED, "attention", Request(dtype, 32)), Options())
    assert estimate._could_match(record) == counts
