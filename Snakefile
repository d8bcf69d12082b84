"""Tunes every matrix of a campaign on every GPU model, and merges the results into one database.

    snakemake --config campaign=FILE matrices=FOLDER results=FOLDER    # each is optional
"""

import sys

from snakemake.exceptions import WorkflowError
from snakemake.utils import min_version

from autotune_lib.campaign.workflow import Workflow

min_version("9.0")

try:
    CAMPAIGN = Workflow(config)
except (ValueError, OSError) as error:
    sys.exit(f"error: {error}")

STEP = [sys.executable, "-m", "autotune_lib.cli.steps"]


workdir: CAMPAIGN.campaign.results


onstart:
    try:
        CAMPAIGN.claim_results()
    except ValueError as error:
        raise WorkflowError(str(error)) from None


# Asks for the jobs themselves: Snakemake leaves a missing input alone while the file made from it exists.
rule all:
    input:
        list(CAMPAIGN.downloads),
        list(CAMPAIGN.jobs),
        "summary.txt",


rule summary:
    input:
        database="tuned.sqlite",
        jobs=list(CAMPAIGN.jobs),
    output:
        "summary.txt",
    shell:
        "{STEP:q} summary {output:q} {input.jobs:q}"


rule database:
    input:
        list(CAMPAIGN.jobs),
    output:
        update("tuned.sqlite"),
    shell:
        "{STEP:q} merge {output:q} {input:q}"


# It runs where Snakemake does, so compute nodes need no network.
rule download:
    output:
        "downloads/{name}.receipt",
    localrule: True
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
    shell:
        "{STEP:q} tune {params.job:q} {output:q} > {log:q} 2>&1"
