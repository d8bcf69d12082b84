"""Which finished jobs a later run does again."""

import os
from pathlib import Path

import pytest

from autotune_lib.campaign import jobs
from autotune_lib.campaign.jobs import JobResult
from autotune_lib.campaign.workflow import Workflow
from tests.files.test_kinds import RIGHT_HAND_SIDE, TEXT
from tests.matrices import archive

pytestmark = pytest.mark.usefixtures("emulated")

GRAPH = {"generate": "communities", "title": "mine", "nodes": 300, "edges": 900, "fine": 5, "coarse": 50}
GRAPH |= {"in_fine": 0.5, "in_coarse": 0.2}


def finish(config, **fields):
    workflow = Workflow(config)
    for output, job in workflow.jobs.items():
        result = {"matrix": job.matrix.name, "file_digest": job.matrix.file_digest()} | fields
        JobResult(**result).write(workflow.campaign.results / output)


def left(config):
    return [job.matrix.name for job in Workflow(config).left().values()]


@pytest.mark.parametrize("edit", [{"nodes": 400}, {"seed": 1}, {"in_fine": 0.4}])
def test_an_edited_recipe_with_the_same_title(edit):
    finish({"matrices": GRAPH})
    assert (left({"matrices": GRAPH}), left({"matrices": GRAPH | edit})) == ([], ["mine"])
    assert len(set(left({"matrices": [GRAPH, GRAPH | edit]}))) == 2


def test_another_file_of_the_same_size_and_date():
    (path := Path("a.mtx")).write_bytes(TEXT)
    finish(config := {"matrices": "a.mtx"})
    assert left(config) == []
    date = path.stat().st_mtime_ns
    path.write_bytes(TEXT.replace(b"3 2 3", b"2 2 3"))
    os.utime(path, ns=(date, date))
    assert left(config) == ["a"]


def test_a_failure_before_any_case():
    finish({"matrices": GRAPH}, error="it cannot be read")
    assert left({"matrices": GRAPH}) == ["mine"]


def test_a_right_hand_side_that_an_earlier_release_took_for_the_matrix():
    Path("bad.tar.gz").write_bytes(archive({"a/a.rb": b"", "a/a_b.mtx": RIGHT_HAND_SIDE}))
    Path("good.tar.gz").write_bytes(archive({"a/a.mtx": TEXT, "a/a_b.mtx": RIGHT_HAND_SIDE}))
    finish(config := {"matrices": ["bad.tar.gz", "good.tar.gz"]}, file_digest=None)
    assert left(config) == ["bad"]


@pytest.mark.parametrize("digest", [None, "of the archive"])
def test_not_one_whose_download_was_deleted(digest):
    finish({"matrices": "G/one"}, file_digest=digest)
    assert left({"matrices": "G/one"}) == []


def test_a_users_sparse_kernel_once_the_checks_are_stricter(autotune, monkeypatch):
    autotune("init", "kernels")
    finish(ours := {"matrices": GRAPH})
    finish(own := ours | {"specs": "kernels/spmv_lanes.yaml"})
    assert left(own) == []
    monkeypatch.setattr(jobs, "CHECKS_REVISION", jobs.CHECKS_REVISION + 1)
    monkeypatch.setattr(jobs, "_edition", jobs._edition.__wrapped__)
    assert (left(ours), left(own)) == ([], ["mine"])
