"""The commands that the Snakefile runs. They are not public."""

import json
from pathlib import Path

import typer

from autotune_lib.campaign import downloads
from autotune_lib.campaign.inputs import Input
from autotune_lib.campaign.jobs import Job
from autotune_lib.campaign.outcome import merge_results, outcome_of
from autotune_lib.campaign.summary import SHORT_TABLE, summarise
from autotune_lib.cli.main import run

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


@app.command()
def tune(job: str, output: Path) -> None:
    from autotune_lib.campaign.supervisor import supervise

    supervise(Job.model_validate(json.loads(job)), output.resolve())


@app.command()
def download(matrix: str) -> None:
    wanted = Input.model_validate(json.loads(matrix))
    assert wanted.url and wanted.file
    downloads.download(wanted.url, wanted.file)


@app.command()
def merge() -> None:
    merge_results(Path(), outcome_of(Path()).results)


@app.command()
def summary(output: Path) -> None:
    results, problems = outcome_of(Path())
    print(summarise(results, SHORT_TABLE))
    if problems:
        downloads.forget_failures()
        raise ValueError("\n".join(problems))
    output.write_text(summarise(results) + "\n")


@app.command()
def report(output: Path) -> None:
    from autotune_lib.campaign.report.page import write_report

    write_report(Path(), output)


if __name__ == "__main__":
    run(app)
