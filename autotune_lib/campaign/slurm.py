"""The part of a campaign file that sends its jobs to a SLURM cluster."""

import re
import shlex
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt

from autotune_lib.specs.documents import Strict

# Snakemake's names for the fields.
_RESOURCES = {
    "account": "slurm_account",
    "partition": "slurm_partition",
    "constraint": "constraint",
    "qos": "qos",
    "gres": "gres",
    "cores": "cpus_per_task",
    "memory_mb": "mem_mb",
    "minutes": "runtime",
}
# The values that Snakemake's plugin passes on whole. It refuses any other gres, and splits any other account.
_PLUGIN_TAKES = {"gres": re.compile(r"\w+(:[\w.]+)?(:\d+[TGM]?)?", re.ASCII), "account": re.compile(r"\S+")}


def _one_line(text: str) -> str:
    if not (text.strip() and text.isprintable()):
        raise ValueError(f"{text!r} is no name: give one line of text")
    return text


def _with_commas(value: Any) -> Any:
    """Joins a YAML list, or text with spaces around its commas, into the comma-separated form that sbatch takes."""
    if isinstance(value, list) and all(isinstance(each, str | int) for each in value):
        value = ",".join(map(str, value))
    if isinstance(value, str) and " " in (value := re.sub(r" *, *", ",", value)):
        raise ValueError(f"{value!r} has a space: separate several with commas")
    return value


Name = Annotated[str, Field(coerce_numbers_to_str=True), AfterValidator(_one_line)]
Names = Annotated[Name, BeforeValidator(_with_commas)]


def _as_extra(option: str, value: str) -> str:
    """Quotes an sbatch option as one shell word.

    The plugin searches this text for options that it sets itself, so an empty '' is put in to break up each name.
    """
    return f"--{option}''=" + shlex.quote(value).replace("-", "-''")


def check_path(path: Path) -> None:
    """Refuses a path that is unsafe between a shell's double quotes, where the plugin puts a job's command."""
    if re.search(r'[$`"\\]', str(path)) or not str(path).isprintable():
        raise ValueError(
            f'slurm: a shell would misread {path}: use a folder whose path is UTF-8 and has no $, `, " or \\'
        )


def _in_minutes(value: Any) -> Any:
    if not isinstance(value, str) or ":" not in value:
        return value
    if not (match := re.fullmatch(r"(?:(\d+)-)?(\d+):([0-5]\d):([0-5]\d)", value)):
        raise ValueError(f"{value} may be hours or minutes: give a number of minutes, or hours:minutes:seconds")
    days, hours, minutes, seconds = (int(each or 0) for each in match.groups())
    return 60 * (24 * days + hours) + minutes + (seconds > 0)


class SlurmRequest(Strict):
    account: Name | None = None
    partition: Names | None = None
    constraint: Name | None = None
    qos: Name | None = None
    gres: Names | None = None
    cores: PositiveInt = 4
    memory_mb: PositiveInt = 16_000
    minutes: Annotated[PositiveInt, BeforeValidator(_in_minutes)] = 120


class Slurm(SlurmRequest):
    gpus: dict[Name, SlurmRequest] = {}  # by words of the model's name

    def resources(self, gpu: str | None) -> dict[str, str | int]:
        """Snakemake's resources for a job. Fields under `gpus` override the rest, and other jobs get no GPU."""
        own = self.gpus.get(gpu or "")
        fields = self.model_dump() | (own.model_dump(exclude_unset=True) if own else {})
        fields["gres"] = own and (fields["gres"] or "gpu:1")
        given = {name: fields[name] for name in _RESOURCES if fields[name]}
        extras = [name for name, plain in _PLUGIN_TAKES.items() if name in given and not plain.fullmatch(given[name])]
        resources = {_RESOURCES[name]: value for name, value in given.items() if name not in extras}
        extra = " ".join(_as_extra(name, given[name]) for name in extras)
        return resources | ({"slurm_extra": extra} if extra else {})
