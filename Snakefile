"""Tunes every matrix of a campaign on every GPU model, merges the results into one database, and writes a report.

    snakemake --config campaign=FILE matrices=FOLDER results=FOLDER    # each is optional
"""

import contextlib
import os
import sys

from snakemake.utils import min_version

from autotune_lib.campaign.workflow import CLAIMED, MERGED, Workflow

min_version("9.0")

try:
    # A cluster's jobs read this file again, from the results folder.
    with contextlib.chdir(os.environ.setdefault("AUTOTUNE_STARTED_IN", os.getcwd())):
        CAMPAIGN = Workflow(config)
    # Before Snakemake looks for what is missing, since a damaged result is removed.
    if workflow.is_main_process and not (workflow.output_settings.dryrun or os.environ.get(CLAIMED)):
        CAMPAIGN.claim_results()
except (ValueError, OSError) as error:
    sys.exit(f"error: {error}")

STEP = [sys.executable, "-m", "autotune_lib.cli.steps"]


workdir: CAMPAIGN.campaign.results


# A job that ended with no result must not keep the others' from the database.
onerror:
    if CAMPAIGN.is_partly_finished():
        shell("{STEP:q} merge && {STEP:q} report report.html")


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
        matrix=lambda wildcards: CAMPAIGN.downloads[f"downloads/{wildcards.name}.receipt"].model_dump_json(),
    shell:
        "{STEP:q} download {params.matrix:q}"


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
        job=lambda wildcards: CAMPAIGN.jobs[f"jobs/{wildcards.job}.json.gz"].model_dump_json(),
    threads: CAMPAIGN.cores_per_job(workflow.cores)
    resources:
        **CAMPAIGN.resources(),
    shell:
        "{STEP:q} tune {params.job:q} {output:q} > {log:q} 2>&1"


# Nor is the database an output: it must outlast a merge that fails.
rule database:
    input:
        list(CAMPAIGN.jobs),
    output:
        touch(MERGED),
    shell:
        "{STEP:q} merge"


rule summary:
    input:
        MERGED,
    output:
        "summary.txt",
    shell:
        "{STEP:q} summary {output:q}"


rule report:
    input:
        MERGED,
    output:
        "report.html",
    shell:
        "{STEP:q} report {output:q}"
