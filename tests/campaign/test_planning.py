"""Jobs for a cluster, and the dry run."""

from types import SimpleNamespace

import pynvml
import pytest

from autotune_lib.campaign.forecast import job_s
from autotune_lib.campaign.workflow import Workflow
from autotune_lib.gpu.nvml import other_processes

SMALL, LARGE = ({"generate": "uniform", "nodes": 10**6, "edges": edges} for edges in (10**5, 10**9))


def test_each_model_gets_its_own_request_with_no_gpu_in_view(autotune, tmp_path):
    autotune("init", "kernels")
    gpus = {"H100": {"gres": "gpu:h100:1", "partition": "hopper"}, 4090: {"minutes": 5}}
    slurm = {"account": 1234, "partition": "all", "gpus": gpus}
    workflow = Workflow({"matrices": SMALL, "kernels": "kernels/transpose.yaml", "slurm": slurm})
    asked = {}
    for output, job in workflow.jobs.items():
        wildcards = SimpleNamespace(job=output.removeprefix("jobs/").removesuffix(".json.gz"))
        names = ("gres", "slurm_partition", "slurm_account", "runtime")
        asked[job.gpu] = [workflow.resources()[name](wildcards) for name in names]
    assert asked == {
        "H100": ["gpu:h100:1", "hopper", "1234", 120],
        "4090": ["gpu:1", "all", "1234", 5],
        "CPU": [None, "all", "1234", 120],
    }


@pytest.mark.parametrize(
    ("slurm", "cause"), [({}, "name the cluster's GPU models"), ({"partition": "a; rm x"}, "slurm.partition")]
)
def test_mistakes_in_the_slurm_section(slurm, cause):
    with pytest.raises(ValueError, match=cause):
        Workflow({"matrices": SMALL, "slurm": slurm})


def test_the_estimate_grows_with_the_work(emulated):
    def seconds(matrix, operations):
        (job,) = Workflow({"matrices": matrix, "operations": operations}).jobs.values()
        return job_s(job)

    assert 5 < seconds(SMALL, "spmv") < seconds(SMALL, ["spmv", "attention"]) < 60 < seconds(LARGE, "attention")


@pytest.mark.parametrize(("pids", "others"), [([], None), ([7], 0), ([7, 7, 8], 1)])
def test_other_processes_are_counted(watts, monkeypatch, pids, others):
    running = [SimpleNamespace(pid=pid) for pid in pids]
    monkeypatch.setattr(pynvml, "nvmlDeviceGetComputeRunningProcesses", lambda _: running)
    assert other_processes("GPU-emulated") == others
