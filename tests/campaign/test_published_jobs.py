"""Which published recordings a campaign replays when there is no GPU."""

import pytest

from autotune_lib.campaign import jobs
from autotune_lib.campaign.config import load_campaign


@pytest.fixture
def replayed(monkeypatch):
    monkeypatch.setattr(jobs.driver, "visible_gpus", list)
    return lambda **fields: jobs.jobs_of(load_campaign(None, fields))


def test_the_default_is_a_handful(replayed):
    assert [job.matrix.name for job in replayed()] == ["apache1", "bcsstk16", "musae-github", "road-COL", "wave"]


def test_all_of_them(replayed):
    assert [job.recording for job in replayed(without_gpu="replay_published")] == jobs._recording_files()


def test_a_name_may_be_that_of_the_matrix_or_of_its_file(replayed):
    found = replayed(without_gpu=["protein.t", jobs.slug("protein.t"), "protein.t"], dtypes="float64")
    assert len(found) == 2 and found[0].recording == found[1].recording


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"without_gpu": []}, "without_gpu: write replay_matching"),
        ({"without_gpu": "wave"}, "without_gpu: write replay_matching"),
        ({"without_gpu": ["waev"]}, "waev is not among the recordings"),
        ({"without_gpu": ["wave"], "operations": "spmm", "dtypes": "bfloat16"}, "wave has no spmm bfloat16"),
    ],
)
def test_mistakes(replayed, fields, cause):
    with pytest.raises(ValueError, match=cause):
        replayed(**fields)


def test_what_has_no_recording_is_named(replayed, autotune, tmp_path, monkeypatch):
    files = [path for path in jobs._recording_files() if path.name in ("apache1.json.gz", "wave.json.gz")]
    monkeypatch.setattr(jobs, "_recording_files", lambda: files)
    fields = "matrices: {generate: stencil, points: 5, side: 4}\nwithout_gpu: replay_published\n"
    (file := tmp_path / "campaign.yaml").write_text(fields)
    assert autotune("campaign", file, "--dry-run").startswith("2 of 2 jobs")
    file.write_text(fields + "operations: [spmv, {op: spmm, dtypes: bfloat16}]")
    first, *_ = autotune("campaign", file, "--dry-run").splitlines()
    assert first == "These have no recording, and are left out: spmm bfloat16 on 2 of 2 matrices."
