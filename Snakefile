"""Tunes every matrix of a campaign on every GPU model, merges the results into one database, and writes a report.

    snakemake --config campaign=FILE matrices=FOLDER results=FOLDER    # each is optional
"""

import atexit
import contextlib
import json
import os
import shlex
import sys

from snakemake.utils import min_version

from autotune_lib import paths
from autotune_lib.campaign.outcome import MERGED
from autotune_lib.campaign.workflow import CLAIMED, Workflow

min_version("9.0")

IS_CLAIMED = not workflow.is_main_process or bool(os.environ.get(CLAIMED))
try:
    # A cluster's jobs read this file again, from the results folder.
    with contextlib.chdir(os.environ.setdefault("AUTOTUNE_STARTED_IN", os.getcwd())):
        CAMPAIGN = Workflow(config, IS_CLAIMED)
    # Before Snakemake looks for what is missing, since a damaged result is removed.
    if not (IS_CLAIMED or workflow.output_settings.dryrun):
        atexit.register(CAMPAIGN.claim_results().close)
except (ValueError, OSError) as error:
    sys.exit(f"error: {error}")

# The Snakemake in a cluster's job stops if it cannot write its cache, so that moves into the results folder.
USERS_CACHE = os.environ.setdefault("AUTOTUNE_USERS_CACHE", str(paths.cache_folder().parent))
os.environ["XDG_CACHE_HOME"] = str(CAMPAIGN.campaign.results / ".snakemake" / "cache")
STEP = f"XDG_CACHE_HOME={shlex.quote(USERS_CACHE)} {shlex.quote(sys.executable)} -m autotune_lib.cli.steps"


def as_json(model):
    """Unlike pydantic's own, this takes a path that is not UTF-8."""
    return json.dumps(model.model_dump(mode="json"))


workdir: CAMPAIGN.campaign.results


# A job that ended with no result must not keep the others' from the database.
onerror:
    if CAMPAIGN.is_partly_finished():
        shell("{STEP} merge && {STEP} report report.html")


# These run where Snakemake does, so compute nodes need no network.
localrules:
    download,
    database,
    summary,
    report,


# Asks for the jobs themselves: Snakemake leaves a missing input alone while the file made from it exists.
rule all:
    input:
        list(CAMPAIGN.downloads),
        list(CAMPAIGN.jobs),
        MERGED,
        "summary.txt",
        "report.html",


rule download:
    output:
        "downloads/{name}.receipt",
    params:
        matrix=lambda wildcards: as_json(CAMPAIGN.downloads[f"downloads/{wildcards.name}.receipt"]),
    shell:
        "{STEP} download {params.matrix:q}"


# The output's name holds a hash of the matrix, settings and kernels. Beside it, trials.jsonl keeps every finished
# measurement; it is no output, because Snakemake deletes those when a job is stopped.
rule tune:
    input:
        lambda wildcards: CAMPAIGN.receipts(f"jobs/{wildcards.job}.json.gz"),
    output:
        "jobs/{job}.json.gz",
    log:
        "jobs/{job}.log",
    params:
        job=lambda wildcards: as_json(CAMPAIGN.jobs[f"jobs/{wildcards.job}.json.gz"]),
    threads: CAMPAIGN.cores_per_job(workflow.cores)
    resources:
        **CAMPAIGN.resources(),
    shell:
        "{STEP} tune {params.job:q} {output:q} > {log:q} 2>&1"


# Nor is the database an output: it must outlast a merge that fails.
rule database:
    input:
        list(CAMPAIGN.jobs),
    output:
        touch(MERGED),
    shell:
        "{STEP} merge"


rule summary:
    input:
        MERGED,
    output:
        "summary.txt",
    shell:
        "{STEP} summary {output:q}"


rule report:
    input:
        MERGED,
    output:
        "report.html",
    shell:
        "{STEP} report {output:q}"
