"""The commands that the Snakefile and the Makefile run. They are not public."""

from pathlib import Path

import typer

from autotune_lib.campaign import downloads
from autotune_lib.campaign.inputs import Input
from autotune_lib.campaign.jobs import Job, JobResult
from autotune_lib.campaign.summary import failures, summarise
from autotune_lib.cli.main import run
from autotune_lib.database import store

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


@app.command()
def tune(job: str, output: Path) -> None:
    from autotune_lib.campaign.run_job import run_or_restart

    run_or_restart(Job.model_validate_json(job), output.resolve())


@app.command()
def download(matrix: str) -> None:
    wanted = Input.model_validate_json(matrix)
    assert wanted.url and wanted.file
    downloads.download(wanted.url, wanted.file)


@app.command()
def merge(database: Path, jobs: list[Path]) -> None:
    results = map(JobResult.read, jobs)
    store.merge_into(database, (record for job in results for result in job.cases for record in result.records))


@app.command()
def summary(output: Path, jobs: list[Path]) -> None:
    results = list(map(JobResult.read, jobs))
    text = summarise(results)
    print(text)
    if problems := failures(results):
        downloads.forget_failures()
        raise ValueError("\n".join(problems))
    output.write_text(text + "\n")


@app.command()
def publish(file: Path) -> None:
    from autotune_lib.campaign import publish
    from autotune_lib.campaign.workflow import Workflow

    workflow = Workflow({"campaign": file})
    publish.publish(workflow.campaign, workflow.finished())


if __name__ == "__main__":
    run(app)
