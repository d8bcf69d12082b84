"""A program's calls, recorded for a campaign."""

import numpy as np
import pytest

import autotune_lib as at
from autotune_lib.campaign.config import load_campaign
from autotune_lib.campaign.jobs import jobs_of
from autotune_lib.campaign.summary import label
from autotune_lib.matrix.hashing import fingerprint
from autotune_lib.runtime import call_log


def test_a_campaign_tunes_the_very_structures_and_cases(emulated, array, tmp_path):
    A = at.SparseMatrix.from_edges([2, 0, 2, 0], [1, 2, 1, 0], [7.25, 1, 3, 4])  # with a repeat
    pattern = A.with_values(np.ones(4))
    with at.options(record="my calls"):
        for _ in range(2):
            at.spmm(at.SparseMatrix(A), array(np.ones((3, 2, 4)), "float32"), array(np.ones((4, 2)), "float32"), "max")
            A @ array(np.ones(3))
        pattern @ array(np.ones((3, 5)))
    A @ array(np.ones((3, 9)))

    found = {}
    for job in jobs_of(load_campaign(None, {"matrices": "my calls"})):
        matrix = job.matrix.load(np)
        assert fingerprint(matrix) == fingerprint(A._planner.matrix)
        found[matrix.values is not None] = sorted(map(label, job.work.cases(matrix)))
    assert found == {
        True: ["spmm float32 width 4 given maximum heads=2", "spmv float64"],
        False: ["spmm float64 width 5"],
    }
    assert all(7.25 not in at.load(path).to_scipy().data for path in (tmp_path / "my calls").glob("*.npz"))


def test_a_full_or_unwritable_folder_costs_only_a_warning(tmp_path, monkeypatch):
    monkeypatch.setattr(call_log, "MOST_MATRICES", 2)
    (tmp_path / "file").touch()
    for folder, cause in (("calls", "has 2 matrices"), ("file", "cannot be recorded")):
        with at.options(record=folder), pytest.warns(UserWarning, match=cause):
            for size in range(1, 5):
                assert (at.SparseMatrix.from_edges([0], [size - 1]) @ np.ones(size)).tolist() == [1]
    assert len(list((tmp_path / "calls").iterdir())) == 4
