"""The lease by which processes on several hosts take turns with a database or a results folder."""

import fcntl
import shutil
import signal
import subprocess
import sys

import pytest

from autotune_lib import locks
from autotune_lib.campaign.workflow import Workflow
from autotune_lib.database import store
from tests.records import example_record


@pytest.fixture(autouse=True)
def _quick_renewals(monkeypatch):
    monkeypatch.setattr(locks, "_RENEWAL_S", 0.01)


def gpus_in(path):
    return sorted(record.gpu for record in store.read_all(path))


def test_a_killed_process_on_this_host_holds_up_no_merge(tmp_path, monkeypatch):
    program = """
import os, pathlib
from autotune_lib.locks import lease_on
with lease_on(pathlib.Path("a.sqlite")):
    os.kill(os.getpid(), 9)
"""
    assert subprocess.call([sys.executable, "-c", program]) == -signal.SIGKILL
    (holder,) = (tmp_path / ".a.sqlite.lock").iterdir()
    assert locks._has_died(holder.name)
    store.merge_into(path := tmp_path / "a.sqlite", [example_record("a")])
    assert gpus_in(path) == ["a"] and list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("holders", [["elsewhere.1.2.3"], []], ids=["another host", "an earlier release"])
def test_a_lease_that_nobody_renews_expires(tmp_path, monkeypatch, holders):
    monkeypatch.setattr(locks, "_EXPIRY_S", 0.1)
    (lock := tmp_path / ".a.sqlite.lock").mkdir()
    for name in holders:
        (lock / name).touch()
    store.merge_into(path := tmp_path / "a.sqlite", [example_record("a")])
    assert gpus_in(path) == ["a"] and not lock.exists()


def test_a_merge_whose_lease_has_expired_begins_again(tmp_path):
    path, seen = tmp_path / "a.sqlite", []

    def add(records):
        if not seen:  # as if this process were suspended here, while another host merges
            shutil.rmtree(tmp_path / ".a.sqlite.lock")
            store.merge_into(path, [example_record("other")])
        seen.append(len(records))
        return [*records, example_record("own")]

    store.update(path, add)
    assert (seen, gpus_in(path)) == ([0, 1], ["other", "own"])


def test_a_merge_that_begins_again_keeps_the_records_of_a_generator(tmp_path, monkeypatch):
    answers = [False, True]
    monkeypatch.setattr(locks.Lease, "is_held", lambda _: answers.pop(0))
    store.merge_into(path := tmp_path / "a.sqlite", map(example_record, "ab"))
    assert (answers, gpus_in(path)) == ([], ["a", "b"])


def test_campaigns_on_two_hosts_do_not_share_a_results_folder(emulated, monkeypatch):
    monkeypatch.setattr(fcntl, "flock", lambda *_: None)
    config = {"matrices": {"generate": "stencil", "points": 5, "side": 4}}
    with Workflow(config).claim_results(), pytest.raises(ValueError, match="another campaign is running"):
        Workflow(config).claim_results()
    Workflow(config).claim_results().close()
