"""A campaign as a list of jobs, each one matrix or kernel on one GPU model, and the file that a job writes."""

import gzip
import hashlib
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from autotune_lib import paths
from autotune_lib.campaign.config import Campaign
from autotune_lib.campaign.gpus import is_model
from autotune_lib.campaign.inputs import Input, untitled, with_transposes
from autotune_lib.campaign.kernel_inputs import KernelInput, kernel_inputs
from autotune_lib.campaign.work import Work
from autotune_lib.database.objectives import Objective
from autotune_lib.database.records import Record
from autotune_lib.files import replacing
from autotune_lib.gpu import driver
from autotune_lib.gpu.host import open_host
from autotune_lib.matrix.readers import is_matrix_file
from autotune_lib.matrix.readers.names import is_archive, may_be_an_edge_list
from autotune_lib.specs.registry import catalogue, load_own_specs
from autotune_lib.specs.spec import CHECKS_REVISION, Spec
from autotune_lib.tuning.results import CaseResult

RECORDINGS = paths.PUBLISHED / "recordings"
JOURNAL_NAME = "trials.jsonl"


class Job(BaseModel):
    gpu: str | None  # a model's name, or on a cluster words of it. None replays a recording
    matrix: Input  # for a kernel on plain arrays, this holds only a name
    work: Work
    kernel: KernelInput | None = None
    recording: Path | None = None
    own_specs: dict[Path, str] = {}  # the user's sparse kernels to tune, each with a hash of its spec and source

    @property
    def folder(self) -> Path:
        return Path("jobs") / slug(self.gpu or "replayed") / slug(self.matrix.name)

    def output(self) -> Path:
        """The result file. Its name hashes all that the result depends on, so the workflow keeps no other state."""
        operations = self.work.operation_names
        specs = [spec for spec in catalogue().values() if self.gpu and spec.file.operation in operations]
        file = None if self.matrix.url else self.matrix.file or self.recording
        recipe = self.matrix.recipe
        parts = [
            self.work.model_dump_json(),
            str((file.stat().st_size, file.stat().st_mtime_ns)) if file else "",
            f"columns {self.matrix.columns}" if self.matrix.columns or (file and may_be_an_edge_list(file)) else "",
            *([self.kernel.edition()] if self.kernel else (_edition(spec) for spec in specs)),
            *sorted(self.own_specs.values()),
            # without a title, the folder's name already spells out the recipe
            untitled(recipe) if recipe and untitled(recipe) != recipe.name else "",
        ]
        return self.folder / f"{hashlib.sha256(''.join(parts).encode()).hexdigest()[:12]}.json.gz"

    def is_answered_by(self, result: "JobResult") -> bool:
        """False for a stored result that failed before any case, or is from another file or release of cuSPARSE."""
        if result.error and not result.cases:
            return False
        if self.gpu and not all(record.knows_the_vendor for record in result.records):
            return False
        if result.file_digest:
            return self.matrix.file_digest() in (result.file_digest, None)  # a download may be deleted after its job
        # Results with no digest are from releases that could take an archive's right-hand side for its matrix.
        file = None if self.matrix.columns else self.matrix.file
        return not (file and is_archive(file) and file.exists()) or is_matrix_file(file)


@cache
def _edition(spec: Spec) -> str:
    """A text that changes with the spec and its source, and for a user's kernel when the checks get stricter."""
    return spec.source_hash + spec.file.model_dump_json() + ("" if spec.is_shipped else f"checks {CHECKS_REVISION}")


class DamagedResult(ValueError):
    """A job's file is cut short, or is not what was written."""


class JobResult(BaseModel):
    version: Literal[1] = 1
    matrix: str
    cases: list[CaseResult] = []
    error: str | None = None
    objective: Objective = "time"
    max_slowdown: float | None = None
    file_digest: str | None = None

    @property
    def records(self) -> list[Record]:
        return [record for result in self.cases for record in result.records]

    def write(self, path: Path) -> None:
        with replacing(path) as scratch:
            scratch.write_bytes(gzip.compress(self.model_dump_json().encode(), mtime=0))

    @staticmethod
    def read(path: Path) -> "JobResult":
        try:
            return JobResult.model_validate_json(gzip.decompress(path.read_bytes()))
        except (EOFError, gzip.BadGzipFile, zlib.error, ValidationError) as error:
            if isinstance(error, ValidationError) and any(each["loc"] == ("version",) for each in error.errors()):
                raise ValueError(f"{path} is from a newer release: upgrade autotune_lib") from None
            raise DamagedResult(f"{path} is damaged: run its campaign again") from None


def recording_path(gpu: str, matrix: str) -> Path:
    return RECORDINGS / slug(gpu) / f"{slug(matrix)}.json.gz"


def _recording_files() -> list[Path]:
    return max((sorted(folder.glob("*.json.gz")) for folder in sorted(RECORDINGS.glob("*"))), key=len, default=[])


def recordings() -> Iterator[JobResult]:
    """The published recordings of the GPU model that has the most."""
    return map(JobResult.read, _recording_files())


def slug(name: str) -> str:
    """A folder name that is safe in a shell and a Snakemake pattern, and differs for different names."""
    safe = re.sub(r"[^A-Za-z0-9_-]", "_", name)[-80:]
    return safe if safe == name else f"{safe}-{hashlib.sha256(name.encode()).hexdigest()[:6]}"


def gpus_of(campaign: Campaign) -> list[driver.Gpu]:
    gpus = driver.visible_gpus()
    models = [gpu.model for gpu in gpus]
    for wanted in campaign.gpus:
        if not any(is_model(wanted, model) for model in models):
            found = ", ".join(models) or "none"
            raise ValueError(f"gpus: no visible GPU has `{wanted}` as its model, in whole words; found: {found}")
    return [gpu for gpu in gpus if any(is_model(wanted, gpu.model) for wanted in campaign.gpus or [""])]


def _add_own_specs(jobs: list[Job], campaign: Campaign) -> None:
    specs = load_own_specs(campaign.own_spec_files).values()
    editions = {spec: hashlib.sha256(_edition(spec).encode()).hexdigest()[:16] for spec in specs}
    for job in (job for job in jobs if job.gpu):
        operations = job.work.operation_names
        job.own_specs = {spec.path: edition for spec, edition in editions.items() if spec.file.operation in operations}
    if campaign.specs and not any(path in job.own_specs for path in campaign.specs for job in jobs):
        if jobs and not jobs[0].gpu:
            raise ValueError(
                "specs: a sparse kernel is tuned on a GPU, and none is visible: `autotune doctor` says why"
            )
        wanted = " or ".join(sorted({spec.file.operation for spec in specs if spec.path in campaign.specs}))
        raise ValueError(
            f"specs: none of these kernels would be tuned: name `matrices`, and {wanted} under `operations`"
        )


def _unrecorded(recording: Path, work: Work) -> list[str]:
    """Each operation and dtype that `work` asks for and the recording lacks."""
    recorded = {(each.case.op, each.case.dtype) for each in JobResult.read(recording).cases}
    return sorted({f"{use.op} {dtype}" for use, dtype, _ in work.requests() if (use.op, dtype) not in recorded})


def replay_gaps(jobs: Iterable[Job]) -> str:
    """A sentence on what these jobs leave out because it has no recording, or nothing."""
    gaps = [_unrecorded(job.recording, job.work) for job in jobs if job.recording]
    counts = Counter(case for cases in gaps for case in cases)
    listed = ", ".join(f"{case} on {count} of {len(gaps)} matrices" for case, count in sorted(counts.items()))
    return f"These have no recording, and are left out: {listed}." if listed else ""


def _named_recording(name: str, files: dict[str, Path], work: Work) -> Path:
    if not (path := files.get(name) or files.get(slug(name))):
        raise ValueError(f"without_gpu: {name} is not among the recordings in {RECORDINGS}")
    if missing := _unrecorded(path, work):
        raise ValueError(f"without_gpu: the recording of {name} has no {', '.join(missing)}")
    return path


def _published_jobs(campaign: Campaign) -> list[Job]:
    """A job for each published recording that `without_gpu` names, or for all of them."""
    files = {path.name.removesuffix(".json.gz"): path for path in _recording_files()}
    if isinstance(campaign.without_gpu, list):
        files = {name: _named_recording(name, files, campaign.work) for name in campaign.without_gpu}
    return [Job(gpu=None, matrix=Input(name=name), work=campaign.work, recording=path) for name, path in files.items()]


def jobs_of(campaign: Campaign) -> list[Job]:
    slurm, inputs, work = campaign.slurm, with_transposes(campaign), campaign.work
    models: list[str | None] = list(slurm.gpus if slurm else dict.fromkeys(gpu.model for gpu in gpus_of(campaign)))
    kernels = kernel_inputs(campaign.kernels, campaign.dtypes)
    if slurm and not models and (inputs or not all(kernel.is_c for kernel in kernels)):
        raise ValueError("slurm.gpus: name the cluster's GPU models, as in `gpus: {H100: {gres: 'gpu:h100:1'}}`")
    jobs = [Job(gpu=model, matrix=matrix, work=matrix.work(work)) for matrix in inputs for model in models or [None]]
    _add_own_specs(jobs, campaign)
    if not (models or slurm) and campaign.without_gpu != "replay_matching":
        jobs = _published_jobs(campaign)
    for kernel in kernels:
        places = ["CPU" if slurm else open_host().gpu.model] if kernel.is_c else models or [None]
        jobs += [Job(gpu=model, matrix=Input(name=kernel.name), work=work, kernel=kernel) for model in places]
    return jobs
