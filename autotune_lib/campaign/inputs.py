"""The matrices that a campaign names, one by one."""

from collections import Counter
from pathlib import Path
from types import ModuleType

from pydantic import BaseModel

from autotune_lib.campaign.config import Campaign
from autotune_lib.matrix.csr import Csr
from autotune_lib.matrix.generators import Recipe
from autotune_lib.matrix.readers import SUFFIXES, is_matrix_file, matrix_name, read_matrix


class Input(BaseModel):
    name: str
    file: Path | None = None
    recipe: Recipe | None = None

    def load(self, xp: ModuleType) -> Csr:
        if self.recipe:
            return self.recipe.build(xp)
        assert self.file
        matrix = read_matrix(self.file)
        if not matrix.nnz:
            raise ValueError(f"{self.file} has no entries, so there is nothing to measure")
        return matrix.moved(xp)


def inputs_of(campaign: Campaign) -> list[Input]:
    """Each matrix once. Files that share a name are told apart by their paths."""
    recipes = dict.fromkeys(entry for entry in campaign.matrices if not isinstance(entry, Path))
    files = dict.fromkeys(file for entry in campaign.matrices if isinstance(entry, Path) for file in _files(entry))
    uses = Counter([*map(matrix_name, files), *(recipe.name for recipe in recipes)])
    return [
        *(Input(name=matrix_name(file) if uses[matrix_name(file)] == 1 else str(file), file=file) for file in files),
        *(Input(name=recipe.name, recipe=recipe) for recipe in recipes),
    ]


def _files(path: Path) -> list[Path]:
    if not path.exists():
        raise ValueError(f"matrices: there is no file or folder {path}")
    files = sorted(filter(is_matrix_file, path.rglob("*"))) if path.is_dir() else [path]
    if not files:
        raise ValueError(f"matrices: the folder {path} holds no {', '.join(SUFFIXES)} file")
    return files
