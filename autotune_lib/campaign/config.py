"""The campaign file. docs/campaigns.md explains its fields."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Discriminator,
    Field,
    StrictInt,
    Tag,
    ValidationError,
    field_validator,
    model_validator,
)

from autotune_lib import paths
from autotune_lib.campaign.downloads import is_collection_name
from autotune_lib.campaign.kernel_inputs import KernelUse
from autotune_lib.campaign.slurm import Slurm
from autotune_lib.campaign.work import Work
from autotune_lib.generators.nests.folders import resolved
from autotune_lib.matrix.generators import Recipe
from autotune_lib.specs.array_spec import spec_path
from autotune_lib.specs.documents import Strict, one_or_many, read_fields, validated
from autotune_lib.specs.registry import named_by_environment, spec_files


class EdgeList(Strict):
    """An edge list, with the names or positions of its source, target and optionally weight."""

    file: Path
    columns: Annotated[tuple[StrictInt | str, ...], Field(min_length=2, max_length=3)] | None = None


def _kind_of(entry: Any) -> str:
    if isinstance(entry, EdgeList) or (
        isinstance(entry, dict) and "generate" not in entry and entry.keys() & {"file", "columns"}
    ):
        return "table"
    return "path" if isinstance(entry, str | Path) else "recipe"


Entry = Annotated[
    Annotated[Path, Tag("path")] | Annotated[EdgeList, Tag("table")] | Annotated[Recipe, Tag("recipe")],
    Discriminator(_kind_of),
]


class Campaign(Work):
    version: Literal[1] = 1
    matrices: list[Entry] = []
    kernels: list[KernelUse] = []
    specs: Annotated[list[Path], BeforeValidator(one_or_many)] = []  # the user's own sparse kernels
    gpus: list[str] = []  # words of model names; empty means every visible GPU
    slurm: Slurm | None = None
    suitesparse_url: Annotated[str, Field(pattern=r"^https?://\S+$")] = "https://sparse.tamu.edu/MM"
    results: Path = paths.DEFAULT_RESULTS
    without_gpu: Literal["replay_matching", "replay_published"] | list[str] = "replay_matching"  # or names to replay

    @field_validator("matrices", "kernels", "gpus", mode="before")
    @classmethod
    def _as_list(cls, value: Any) -> Any:
        return [] if value == "all" else one_or_many(value)

    @field_validator("without_gpu", mode="wrap")
    @classmethod
    def _mode_or_names(cls, value: Any, validate: Any) -> Any:
        with suppress(ValidationError):
            if value:
                return validate(value)
        raise ValueError("write replay_matching, replay_published, or a list of recordings such as [apache1]")

    @model_validator(mode="after")
    def _has_inputs(self) -> Self:
        if not (self.matrices or self.kernels):
            raise ValueError("matrices: name at least one, or a kernel under `kernels`")
        return self

    @property
    def work(self) -> Work:
        return Work(**{name: getattr(self, name) for name in Work.model_fields})

    @property
    def own_spec_files(self) -> list[Path]:
        return list(dict.fromkeys([*self.specs, *named_by_environment()]))

    @property
    def database(self) -> Path:
        return self.results / paths.DATABASE_NAME


def load_campaign(path: Path | None, overrides: Mapping[str, Any]) -> Campaign:
    """Paths in the file are relative to the file, and those in `overrides` to the working directory."""
    fields = {} if path is None and "kernels" in overrides else read_fields(path := path or paths.DEFAULT_CAMPAIGN)
    if "matrices" in overrides:
        fields.pop("without_gpu", None)  # a user who names matrices wants their results, not any published ones
    campaign = validated(Campaign, {**fields, **overrides}, path or "the options")

    def base(field: str) -> Path:
        return path.parent if path and field in fields and field not in overrides else Path()

    def absolute(field: str, entry: Path) -> Path:
        return Path(os.path.realpath(base(field) / entry.expanduser()))

    def located(entry: Any) -> Any:
        """Makes a path absolute. A SuiteSparse name GROUP/NAME stays relative, unless a local folder GROUP exists."""
        if isinstance(entry, EdgeList):
            return entry.model_copy(update={"file": absolute("matrices", entry.file)})
        if not isinstance(entry, Path):
            return entry
        found = absolute("matrices", entry)
        return entry if is_collection_name(entry) and not found.parent.exists() else found

    matrices = list(map(located, campaign.matrices))
    folder = base("kernels")
    kernels = [
        use.model_copy(update={"spec": str(resolved(spec_path(use.spec, folder), use.defines, use.includes, folder))})
        for use in campaign.kernels
    ]
    specs = spec_files((absolute("specs", entry) for entry in campaign.specs), "specs")
    located_fields = {"matrices": matrices, "kernels": kernels, "results": absolute("results", campaign.results)}
    return campaign.model_copy(update=located_fields | {"specs": specs})
