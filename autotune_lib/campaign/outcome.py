"""What the last campaign in a results folder has produced so far."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from autotune_lib import paths
from autotune_lib.campaign.jobs import JobResult
from autotune_lib.database import store
from autotune_lib.files import replacing

_LIST = "jobs.txt"  # a command line would not hold thousands
_SUFFIX = ".json.gz"


class Outcome(NamedTuple):
    results: list[JobResult]
    failures: list[str]


def list_jobs(folder: Path, outputs: Iterable[str]) -> None:
    with replacing(folder / _LIST) as scratch:
        scratch.write_text("".join(f"{output}\n" for output in outputs))


def outcome_of(folder: Path, outputs: Iterable[str] | None = None) -> Outcome:
    """A folder of published results has recordings in place of jobs."""
    if outputs is not None or (folder / _LIST).exists():
        files = [folder / output for output in outputs or (folder / _LIST).read_text().split()]
    elif not (files := sorted((folder / "recordings").glob(f"*/*{_SUFFIX}"))):
        raise ValueError(f"{folder} holds no campaign's results: name the folder that has {paths.DATABASE_NAME}")
    results = [JobResult.read(file) for file in files if file.exists()]
    logs = (Path(str(file).removesuffix(_SUFFIX) + ".log") for file in files if not file.exists())
    failures = [f"{result.matrix}: {result.error}" for result in results if result.error]
    return Outcome(results, failures + [f"{_last_line(log)} (see {log})" for log in logs if log.exists()])


def _last_line(log: Path) -> str:
    return (log.read_text(errors="replace").strip().splitlines() or ["a job was stopped"])[-1].removeprefix("error: ")


def merge_results(folder: Path, results: Iterable[JobResult]) -> None:
    store.merge_into(folder / paths.DATABASE_NAME, (record for job in results for record in job.records))
