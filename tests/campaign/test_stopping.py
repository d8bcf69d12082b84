"""A campaign's jobs end with it."""

import os
import signal
from contextlib import suppress

import psutil
import pytest

from autotune_lib.database import store
from tests.campaign.project import PATIENCE_S, wait_until
from tests.tuning.toy import HANGS, write_toy


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.mark.parametrize(
    ("send", "number", "status"),
    [(os.kill, signal.SIGTERM, 143), (os.kill, signal.SIGKILL, -9), (os.killpg, signal.SIGINT, 130)],
    ids=["kill", "kill -9", "Ctrl-C"],
)
def test_no_process_outlasts_a_campaign(project, send, number, status):
    write_toy(project.root / "tuning_specs", block_sizes=[32], flaws=[0, HANGS])
    with (project.work / "campaign.yaml").open("a") as file:
        file.write(f"timeout_s: {10 * PATIENCE_S}")
    with project.start("-m", "autotune_lib", "campaign", "campaign.yaml") as campaign:
        wait_until(lambda: any(path.read_text() for path in project.work.glob("results/*/jobs/*/*/trials.jsonl")))
        descendants = psutil.Process(campaign.pid).children(recursive=True)
        try:
            assert any("tune" in each.cmdline() for each in descendants)
            send(campaign.pid, number)
            output, _ = campaign.communicate(timeout=PATIENCE_S)
            if number == signal.SIGKILL:
                wait_until(lambda: not any(map(is_running, descendants)))
            else:
                assert f"Stopped by {number.name}" in output and "Traceback" not in output
            assert (campaign.returncode, list(filter(is_running, descendants))) == (status, [])
        finally:
            campaign.kill()
            for process in filter(is_running, descendants):
                process.kill()
    if number == signal.SIGTERM:
        write_toy(project.root / "tuning_specs", block_sizes=[32])
        project.autotune("campaign", "campaign.yaml")
        assert store.read_all(project.work / "results/local/tuned.sqlite")
