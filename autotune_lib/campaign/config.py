"""The campaign file. docs/campaigns.md explains its fields."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Discriminator, Field, Tag, field_validator

from autotune_lib import paths
from autotune_lib.campaign.work import Work, one_or_many
from autotune_lib.matrix.generators import Recipe
from autotune_lib.specs.documents import read_fields, validated

Entry = Annotated[
    Annotated[Path, Tag("path")] | Annotated[Recipe, Tag("recipe")],
    Discriminator(lambda entry: "path" if isinstance(entry, str | Path) else "recipe"),
]


class Campaign(Work):
    version: Literal[1] = 1
    matrices: Annotated[list[Entry], Field(min_length=1)]
    gpus: list[str] = []  # parts of model names; empty means every visible GPU
    results: Path = paths.DEFAULT_RESULTS
    without_gpu: Literal["replay_matching", "replay_published"] = "replay_matching"

    @field_validator("matrices", "gpus", mode="before")
    @classmethod
    def _as_list(cls, value: Any) -> Any:
        return [] if value == "all" else one_or_many(value)

    @property
    def work(self) -> Work:
        return Work(**{name: getattr(self, name) for name in Work.model_fields})

    @property
    def database(self) -> Path:
        return self.results / paths.DATABASE_NAME


def load_campaign(path: Path | None, overrides: Mapping[str, Any]) -> Campaign:
    """Paths in the file are relative to the file, and those in `overrides` to the working directory."""
    path = path or paths.DEFAULT_CAMPAIGN
    fields = read_fields(path)
    if "matrices" in overrides:
        fields.pop("without_gpu", None)  # whoever names matrices wants results for those
    campaign = validated(Campaign, {**fields, **overrides}, path)

    def absolute(field: str, entry: Path) -> Path:
        base = path.parent if field in fields and field not in overrides else Path()
        return (base / entry.expanduser()).resolve()

    matrices = [absolute("matrices", entry) if isinstance(entry, Path) else entry for entry in campaign.matrices]
    return campaign.model_copy(update={"matrices": matrices, "results": absolute("results", campaign.results)})
