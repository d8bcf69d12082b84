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
        assert fingerprint(matrix) == fingerprint(A._state.matrix)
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


def cases_of(fields):
    """By whether the job's matrix is the wide one or its transpose."""
    found = {}
    for job in jobs_of(load_campaign(None, fields)):
        matrix = job.matrix.load(np)
        found[matrix.shape[0] < matrix.shape[1]] = sorted(map(label, job.work.cases(matrix)))
    return found


def test_a_campaign_tunes_backward_passes_on_the_side_that_runs_them(emulated):
    operations = [
        {"op": "attend", "score": "gat", "heads": 2, "dropout": True, "backward": True},
        {"op": "spmm", "reduce": "min", "backward": True},
        {"op": "spmm", "reduce": "mean", "backward": True},
        {"op": "gine"},
    ]
    matrices = [{"generate": "banded", "rows": 4, "cols": 9, "diagonals": 3}]
    found = cases_of({"matrices": matrices, "operations": operations, "dtypes": "float32", "widths": 8})
    gat = "float32 width 8 gat dropping heads=2"
    assert found == {
        True: [
            f"attend {gat}",
            f"attend_backward_rows {gat}",
            "extremes float32 width 8 minimum",
            "gine float32 width 8",
            "spmm float32 width 8 mean",
            "spmm float32 width 8 minimum",
        ],
        False: [f"attend_backward_columns {gat}", "extremes_backward float32 width 8 minimum", "spmm float32 width 8"],
    }
