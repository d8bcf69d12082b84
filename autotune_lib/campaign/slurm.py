"""The part of a campaign file that sends its jobs to a SLURM cluster."""

import re
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PositiveInt

from autotune_lib.specs.documents import Strict

Name = Annotated[str, Field(pattern=r"^\w[\w.,:&|-]*$", coerce_numbers_to_str=True)]
# Snakemake's names for the fields.
RESOURCES = {
    "account": "slurm_account",
    "partition": "slurm_partition",
    "constraint": "constraint",
    "gres": "gres",
    "cores": "cpus_per_task",
    "memory_mb": "mem_mb",
    "minutes": "runtime",
}


def _in_minutes(value: Any) -> Any:
    if not isinstance(value, str) or ":" not in value:
        return value
    if not (match := re.fullmatch(r"(?:(\d+)-)?(\d+):([0-5]\d):([0-5]\d)", value)):
        raise ValueError(f"{value} may be hours or minutes: give a number of minutes, or hours:minutes:seconds")
    days, hours, minutes, seconds = (int(each or 0) for each in match.groups())
    return 60 * (24 * days + hours) + minutes + (seconds > 0)


class Request(Strict):
    account: Name | None = None
    partition: Name | None = None
    constraint: Name | None = None
    gres: Name | None = None
    cores: PositiveInt = 4
    memory_mb: PositiveInt = 16_000
    minutes: Annotated[PositiveInt, BeforeValidator(_in_minutes)] = 120


class Slurm(Request):
    gpus: dict[Name, Request] = {}  # by a part of the model's name

    def resources(self, gpu: str | None) -> dict[str, str | int | None]:
        """A model's own fields come first. Any other job gets no GPU."""
        own = self.gpus.get(gpu or "")
        fields = self.model_dump() | (own.model_dump(exclude_unset=True) if own else {})
        fields["gres"] = own and (fields["gres"] or "gpu:1")
        return {theirs: fields[ours] for ours, theirs in RESOURCES.items()}
