"""Whole campaigns through Snakemake and Kernel Tuner."""

import json
import re
import shutil
import signal

from autotune_lib import paths
from autotune_lib.campaign.jobs import JobResult
from autotune_lib.database import store
from autotune_lib.locks import try_lock
from tests.tuning.toy import HANGS, TRAPS, write_toy


def trials(project):
    journals = sorted(project.work.rglob("trials.jsonl"))
    return [json.loads(line)["trial"] for journal in journals for line in journal.read_text().splitlines()]


def records(project, folder="results/local"):
    return store.read_all(project.work / folder / "tuned.sqlite")


def test_a_campaign_serves_a_fresh_process_and_repeats_no_work(project):
    write_toy(project.root / "tuning_specs", name="other", spare_blocks=[3])
    assert "measured, Emulated GPU" in project.autotune("campaign", "campaign.yaml")
    program = """
import numpy, autotune_lib as at
from tests.emulation.device import DeviceArray
print(at.explain("spmv", at.load("matrices/first.mtx"), DeviceArray(numpy.ones(50))))
"""
    explained = project.python("-c", program).stdout
    assert "kernel: toy\nparameters: block_size=32" in explained and "fastest on this matrix" in explained

    first = trials(project)
    assert "Nothing to be done" in project.autotune("campaign", "campaign.yaml")
    plain = project.python("-m", "snakemake", "-s", project.root / "Snakefile", "--config", "campaign=campaign.yaml")
    assert "Nothing to be done" in plain.stdout and trials(project) == first

    with (project.root / "tuning_specs" / "other.cu").open("a") as source:
        source.write("constexpr int edited = 1;\n")
    shutil.rmtree(project.work / "results/local/.snakemake")  # as when the results were copied from another machine
    hashes = {record.kernel: record.source_hash for record in records(project)}
    project.autotune("campaign", "campaign.yaml")
    assert [trial["kernel"] for trial in trials(project)[len(first) :]] == ["other", "other"]
    assert [record.kernel for record in records(project) if record.source_hash != hashes[record.kernel]] == ["other"]


def test_a_killed_campaign_resumes(project):
    write_toy(project.root / "tuning_specs", spare_blocks=[0, 1, 2])
    project.autotune("campaign", "campaign.yaml", status=-signal.SIGKILL, KILL_AFTER_TRIALS="4")
    before = trials(project)
    project.autotune("campaign", "campaign.yaml")
    assert (len(before), trials(project)[:4], len(trials(project))) == (4, before, 6)
    assert records(project)


def test_damage_is_named_and_done_again(project):
    project.autotune("campaign", "campaign.yaml")
    before, (result,) = trials(project), project.work.glob("results/local/jobs/*/first/*.json.gz")
    result.write_bytes(result.read_bytes()[:100])
    assert "is damaged: run its campaign again" in project.autotune("report", status=1)
    journal = result.with_name("trials.jsonl")
    journal.write_bytes(b"\0" * 50 + b"\n" + journal.read_bytes().partition(b"\n")[2])
    snakemake = ("-m", "snakemake", "-s", project.root / "Snakefile", "--config", "campaign=campaign.yaml")
    with try_lock(project.work / "results/local/.lock"):
        assert "another campaign is running" in project.python(*snakemake).stdout
        assert project.python(*snakemake, "--dry-run").returncode == 0 and result.exists()
    output = project.python(*snakemake).stdout
    assert f"{result.name} is damaged" in output and "trials.jsonl, line 1, is damaged" in output
    assert trials(project) == before[1:] + before[:1] and JobResult.read(result).records == records(project)


def test_a_fault_or_a_hang_costs_one_configuration(project):
    write_toy(project.root / "tuning_specs", block_sizes=[32], flaws=[TRAPS, HANGS, 0])
    with (project.work / "campaign.yaml").open("a") as file:
        file.write("timeout_s: 4")
    assert "3 (2 failed)" in project.autotune("campaign", "campaign.yaml")
    failures = {trial["parameters"]["flaw"]: trial.get("failure") for trial in trials(project)}
    assert failures == {TRAPS: "faults: trap", HANGS: "hangs: no result within 4 s", 0: None}
    assert "hangs: no result" in (project.work / "results/local/report.html").read_text()


def test_two_models_share_a_database_that_outlasts_a_job_with_no_result(project):
    assert "2 of 2 jobs" in project.autotune("campaign", "campaign.yaml", "--dry-run", GPU_MODELS="A10,A100,A100")
    assert not (project.work / "results").exists()
    (project.work / "results/local/jobs/A10/first/trials.jsonl").mkdir(parents=True)
    assert "Is a directory" in project.autotune("campaign", "campaign.yaml", status=1, GPU_MODELS="A10,A100,A100")
    assert {record.gpu for record in records(project)} == {"A100"}
    (project.work / "results/local/jobs/A10/first/trials.jsonl").rmdir()
    project.autotune("campaign", "campaign.yaml", GPU_MODELS="A10,A100,A100")
    assert {record.gpu for record in records(project)} == {"A10", "A100"}


def test_a_bad_file_fails_alone_and_odd_names_stay_text(project):
    odd = "it's $(touch here) {x} *"
    (project.work / "matrices" / "first.mtx").rename(project.work / "matrices" / f"{odd}.mtx")
    broken = project.add_matrix("broken.mtx", 30)
    whole = broken.read_bytes()
    broken.write_bytes(whole[: whole.index(b"\n", 300)])
    arguments = ("campaign", "--matrices", "matrices", "--results", "010")
    for _ in range(2):
        assert "broken.mtx cannot be read as a Matrix Market file: it ends" in project.autotune(*arguments, status=1)
    assert {record.matrix for record in records(project, "010")} == {odd}
    assert not list(project.work.rglob("here"))

    broken.write_bytes(whole)
    project.autotune(*arguments)
    assert {record.matrix for record in records(project, "010")} == {odd, "broken"}


def test_a_run_that_tunes_nothing_leaves_the_summary_and_the_report(project):
    project.autotune("campaign", "campaign.yaml")
    files = [project.work / "results/local" / name for name in ("jobs.txt", "summary.txt", "report.html")]
    before = [each.read_text() for each in files]
    project.autotune("init", "starter")
    project.autotune("tune", "starter/transpose.yaml", "--objective", "energy", status=1)
    assert "Report:" not in project.autotune("campaign", "campaign.yaml", gpu=False, status=1)
    assert [each.read_text() for each in files] == before


def test_without_a_gpu_recordings_are_replayed(project):
    project.autotune("campaign", "campaign.yaml")
    measured = records(project)
    assert project.python("-m", "benchmarks", "tune", "campaign.yaml").returncode == 0
    published = records(project, project.root / "results" / "published")
    assert [dict(each, measured_at="") for each in published] == [dict(each, measured_at="") for each in measured]

    default = project.root / "config" / "campaign.yaml"
    default.write_text(re.sub(r"without_gpu: .*", "without_gpu: replay_published", default.read_text()))
    output = project.autotune("campaign", gpu=False)
    assert "nothing is measured" in output and "replayed, Emulated GPU" in output
    assert records(project) == measured
    project.autotune("campaign", "--results", "empty", gpu=False)
    assert records(project, "empty") == [record.model_copy(update={"origin": "replayed"}) for record in published]

    project.add_matrix("unrecorded.mtx", 7)
    output = project.autotune("campaign", "campaign.yaml", "--results", "own", gpu=False, status=1)
    assert "unrecorded: no GPU is visible" in output
    assert {record.matrix for record in records(project, "own")} == {"first"}
    output = project.autotune("campaign", "--matrices", "matrices/first.mtx", gpu=False, status=1)
    assert "no published measurement of spmv float32" in output


def test_the_shipped_database_follows_the_kernels(project):
    def benchmarks(*words):
        result = project.python("-m", "benchmarks", *words)
        assert result.returncode == 0, result.stdout
        return result.stdout.strip()

    def published():
        (path,) = (project.root / "results" / "published").glob("recordings/*/*")
        job = JobResult.read(path)
        assert sorted(map(repr, job.records)) == sorted(map(repr, records(project, path.parents[2])))
        return {(each.case.dtype, trial.kernel) for each in job.cases for trial in each.trials}

    specs = project.root / "tuning_specs"
    write_toy(specs, name="other", spare_blocks=[3])
    (project.work / "both.yaml").write_text("{matrices: matrices, energy: none}")
    assert benchmarks("tune", "both.yaml") == "first: 2 cases, 8 new trials"
    assert benchmarks("tune", "both.yaml") == "first: 0 cases, 0 new trials"

    with (specs / "other.cu").open("a") as source:
        source.write("constexpr int edited = 1;\n")
    assert benchmarks("tune", "campaign.yaml") == "first: 1 cases, 2 new trials"
    benchmarks("prune")
    assert published() == {("float64", "toy"), ("float64", "other")}

    (specs / "other.yaml").unlink()
    benchmarks("prune")
    assert published() == {("float64", "toy")}


def test_mistakes_end_in_one_line(project):
    (project.work / "typo.yaml").write_text("matrices: matrices\nbackedn: cupy\n")
    (project.work / "junk").mkdir()
    (project.work / "junk" / paths.DATABASE_NAME).write_text("mine" * 100)
    with try_lock(project.work / "busy" / ".lock"):
        for arguments, cause in [
            (["campaign", "typo.yaml"], "backedn: unknown field"),
            (["campaign", "absent.yaml"], "absent.yaml"),
            (["campaign", "--matrices", "absent"], "there is no file or folder"),
            (["campaign", "campaign.yaml", "--results", "junk"], "is not a database"),
            (["campaign", "campaign.yaml", "--results", "busy"], "another campaign is running"),
            (["bench"], "needs a GPU"),
        ]:
            (line,) = project.autotune(*arguments, gpu=False, status=1).splitlines()
            assert line.startswith("error: ") and cause in line
    assert (project.work / "junk" / paths.DATABASE_NAME).read_text() == "mine" * 100


def test_the_doctor_names_a_remedy_for_a_missing_gpu(project):
    output = project.autotune("doctor", gpu=False, status=1)
    assert "FAILED   GPU: none is visible\n         remedy: check nvidia-smi" in output and "ok       tuner" in output


def test_a_user_s_sparse_kernel_reaches_the_jobs(project):
    project.autotune("init", "my kernels")
    spec = project.work / "my kernels" / "spmv_lanes.yaml"
    spec.write_text(spec.read_text().replace("[1, 4, 16, 32]", "[4]").replace("[128, 256]", "[256]"))
    project.autotune("campaign", "campaign.yaml", AUTOTUNE_SPECS="my kernels")
    assert "spmv_lanes" in {record.kernel for record in records(project)}
