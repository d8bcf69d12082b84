"""What the last campaign in a results folder has produced so far."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from autotune_lib import paths
from autotune_lib.campaign.folders import JOB_LIST, shown
from autotune_lib.campaign.jobs import JobResult
from autotune_lib.database import store
from autotune_lib.files import replacing

MERGED = ".merged"  # the merge rule's output, since Snakemake would delete the database before running that rule
_SUFFIX = ".json.gz"


class Outcome(NamedTuple):
    results: list[JobResult]
    failures: list[str]


def list_jobs(folder: Path, outputs: Iterable[str]) -> None:
    """Writes the job list to a file, as a command line would not hold thousands. A changed list forces a new merge."""
    path, text = folder / JOB_LIST, "".join(f"{output}\n" for output in outputs)
    if not path.exists() or path.read_bytes() != text.encode():
        (folder / MERGED).unlink(missing_ok=True)
        with replacing(path) as scratch:
            scratch.write_text(text)


def overview_of(folder: Path) -> dict[str, bytes]:
    """The files that each run replaces, by their names."""
    files = (folder / name for name in (JOB_LIST, "summary.txt", "report.html"))
    return {each.name: each.read_bytes() for each in files if each.is_file()}


def put_back(folder: Path, overview: Mapping[str, bytes]) -> None:
    (folder / MERGED).unlink(missing_ok=True)  # so that the next run writes them anew
    for name, content in overview.items():
        with replacing(folder / name) as scratch:
            scratch.write_bytes(content)


def outcome_of(folder: Path, outputs: Iterable[str] | None = None) -> Outcome:
    """Reads the jobs' results and failures. A folder of published results holds recordings in place of jobs."""
    if outputs is not None or (folder / JOB_LIST).exists():
        files = [folder / output for output in outputs or (folder / JOB_LIST).read_text().split()]
    elif not (files := sorted((folder / "recordings").glob(f"*/*{_SUFFIX}"))):
        raise ValueError(f"{folder} holds no campaign's results: name the folder that has {paths.DATABASE_NAME}")
    results = [JobResult.read(file) for file in files if file.exists()]
    logs = (log_of(file) for file in files if not file.exists())
    failures = [f"{result.matrix}: {result.error}" for result in results if result.error]
    return Outcome(results, failures + [shown(f"{_last_line(log)} (see {log})") for log in logs if log.exists()])


def log_of(output: Path) -> Path:
    return output.with_name(output.name.removesuffix(_SUFFIX) + ".log")


def add_cause(output: Path, cause: str) -> None:
    """Ends a failed job's log with what the cluster says, unless the job has given a cause of its own."""
    with suppress(OSError), log_of(output).open("a+", errors="replace") as log:
        log.seek(0)
        if not (log.read().strip().splitlines() or [""])[-1].startswith("error: "):
            log.write(f"\nerror: {cause}\n")


def _last_line(log: Path) -> str:
    return (log.read_text(errors="replace").strip().splitlines() or ["a job was stopped"])[-1].removeprefix("error: ")


def merge_results(folder: Path, results: Iterable[JobResult]) -> None:
    store.merge_into(folder / paths.DATABASE_NAME, (record for job in results for record in job.records))
