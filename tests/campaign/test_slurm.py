"""Campaigns through Snakemake's SLURM plugin, on a mock of the cluster."""

import json
import os
import shlex
import signal
import sys

import pytest

from autotune_lib.database import store
from tests.campaign import slurm_commands
from tests.campaign.project import PATIENCE_S, wait_until

pytest.importorskip("snakemake_executor_plugin_slurm")

CAMPAIGN = ("campaign", "campaign.yaml")


@pytest.fixture
def calls(project, tmp_path, monkeypatch):
    """Puts the mock on the PATH. Returns a function that gives the arguments of each call of a command."""
    (folder := tmp_path / "bin").mkdir()
    for name in slurm_commands.NAMES:
        program = shlex.join([sys.executable, "-IS", slurm_commands.__file__])
        (folder / name).write_text(f'#!/bin/sh\nexec {program} "$0" "$@"\n')
        (folder / name).chmod(0o755)
    (folder / "calls").touch()
    (folder / "states").touch()
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
    with (project.root / "profiles/slurm/config.yaml").open("a") as profile:
        profile.write("slurm-init-seconds-before-status-checks: 1\nseconds-between-status-checks: 1\n")

    def calls_of(command):
        lines = map(json.loads, (folder / "calls").read_text().splitlines())
        return [words for name, *words in lines if name == command]

    return calls_of


def ask_for(project, slurm):
    (project.work / "campaign.yaml").write_text(f"matrices: matrices\ndtypes: float64\nenergy: none\nslurm: {slurm}\n")


def test_settings_reach_sbatch_as_typed_and_its_refusal_is_shown(project, calls):
    slurm = """
  account: abc@h100
  qos: qos_gpu-t3
  gpus:
    RTX 4090: {gres: "gpu:rtx-4090:1", constraint: "[a&b*2|c]", partition: [short, gpu-long]}
    H100: {gres: ["gpu:h100-J:1", "nvme:100"], account: my lab, qos: 0123}
    A100: {gres: "gpu:a100_1g.5gb:1, tmp:20G", constraint: "$(touch here)'"}
    L4: {}
"""
    ask_for(project, slurm)
    output = project.autotune(*CAMPAIGN, status=1, gpu=False, SBATCH_REFUSES="Invalid feature\nspecification")
    requests = map(slurm_commands.request_of, calls("sbatch"))
    assert {each.gres: (each.account, each.partition, each.qos, each.constraint) for each in requests} == {
        "gpu:rtx-4090:1": ("abc@h100", "short,gpu-long", "qos_gpu-t3", "[a&b*2|c]"),
        "gpu:h100-J:1,nvme:100": ("my lab", "all", "0123", None),
        "gpu:a100_1g.5gb:1,tmp:20G": ("abc@h100", "all", "qos_gpu-t3", "$(touch here)'"),
        "gpu:1": ("abc@h100", "all", "qos_gpu-t3", None),
    }
    assert output.count("sbatch: error: Invalid feature specification") == 4
    assert not list(project.work.rglob("here"))


def test_each_run_shows_its_own_cause(project, calls):
    ask_for(project, "{account: typo, gpus: {H100: {}}}")
    assert "account typo appears to be invalid" in project.autotune(*CAMPAIGN, status=1, gpu=False)
    ask_for(project, "{account: proj, gpus: {H100: {}}}")
    output = project.autotune(*CAMPAIGN, status=1, gpu=False, JOB_STATE="TIMEOUT")
    assert "TIMEOUT" in output and "SLURM's log is" in output and "typo" not in output


def test_a_job_runs_on_its_own_model_alone_and_though_the_folder_has_changed(project, calls, tmp_path):
    ask_for(project, "{gpus: {A10: {}, A100: {gres: 'gpu:a100-40:1'}}}")
    (tmp_path / "no folder").touch()
    environment = {
        "GPU_MODELS": "NVIDIA A100-SXM4-40GB",
        "XDG_CACHE_HOME": str(tmp_path / "no folder" / "cache"),
        "BEFORE_JOB": f"touch {shlex.quote(str(project.work / 'matrices/first.npz'))}",
    }
    output = project.autotune(*CAMPAIGN, status=1, **environment)
    assert "needs the model A10, and none is visible: found NVIDIA A100-SXM4-40GB" in output
    assert [path.parts[-3] for path in project.work.glob("results/local/jobs/*/*/*.json.gz")] == ["A100"]
    records = store.read_all(project.work / "results/local/tuned.sqlite")
    assert {(each.gpu, each.matrix) for each in records} == {("NVIDIA A100-SXM4-40GB", "first")}


def test_a_killed_campaign_cancels_its_jobs(project, calls):
    ask_for(project, "{gpus: {H100: {}}}")
    with project.start("-m", "autotune_lib", *CAMPAIGN, gpu=False, JOB_STATE="PENDING") as campaign:
        wait_until(lambda: calls("sbatch") or campaign.poll() is not None)
        campaign.kill()
        assert campaign.wait(PATIENCE_S) == -signal.SIGKILL
    (request,) = map(slurm_commands.request_of, calls("sbatch"))
    wait_until(lambda: ["--quiet", f"--name={request.job_name}"] in calls("scancel"))
