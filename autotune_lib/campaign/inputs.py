"""The matrices that a campaign names, one by one."""

import dataclasses
import json
from collections import Counter
from pathlib import Path
from types import ModuleType
from typing import Any

from pydantic import BaseModel

from autotune_lib.campaign import downloads
from autotune_lib.campaign.config import Campaign, EdgeList
from autotune_lib.campaign.work import Work
from autotune_lib.matrix.construct import transposed
from autotune_lib.matrix.csr import Csr
from autotune_lib.matrix.generators import Recipe
from autotune_lib.matrix.readers import SUFFIXES, is_matrix_file, matrix_name, read_matrix
from autotune_lib.runtime.call_log import CALLS_SUFFIX
from autotune_lib.specs.documents import validated


class Input(BaseModel):
    name: str
    file: Path | None = None
    columns: tuple[int | str, ...] | None = None
    recipe: Recipe | None = None
    url: str | None = None  # from which a campaign downloads the file
    is_transposed: bool = False  # for backward passes

    def _calls(self) -> Path:
        assert self.file
        return self.file.with_name(self.file.stem + CALLS_SUFFIX)

    @property
    def is_recorded(self) -> bool:
        return bool(self.file) and self._calls().exists()

    def work(self, usual: Work) -> Work:
        """A matrix that a program has recorded is tuned for the calls that it got."""
        if not self.is_recorded:
            return usual.on_one_side(self.is_transposed) or usual
        try:
            lines = sorted(set(self._calls().read_text(encoding="utf-8-sig").splitlines()))
            uses = [json.loads(line) for line in lines if line.strip()]
        except ValueError as error:
            raise ValueError(f"{self._calls()} is not JSON Lines: {error}") from None
        return validated(Work, dict(usual) | {"operations": uses}, self._calls())

    def load(self, xp: ModuleType) -> Csr:
        matrix = self._as_given(xp)
        return dataclasses.replace(transposed(matrix), order=None) if self.is_transposed else matrix

    def _as_given(self, xp: ModuleType) -> Csr:
        if self.recipe:
            return self.recipe.build(xp)
        assert self.file
        if self.url:
            downloads.check_arrived(self.file)
        matrix = read_matrix(self.file, as_stored=self.is_recorded, columns=self.columns)
        if not matrix.nnz:
            raise ValueError(f"{self.file} has no entries, so there is nothing to measure")
        return matrix.moved(xp)


def inputs_of(campaign: Campaign) -> list[Input]:
    """Each matrix once. Files that share a name are told apart by their paths and columns.

    A file that is listed with its columns is not also taken from its folder.
    """
    recipes = dict.fromkeys(entry for entry in campaign.matrices if not isinstance(entry, Path | EdgeList))
    entries = dict.fromkeys(entry for entry in campaign.matrices if isinstance(entry, Path))
    listed = (entry for entry in campaign.matrices if isinstance(entry, EdgeList))
    tables = dict.fromkeys((file, table.columns) for table in listed for file in _files(table.file))
    plain = (file for entry in entries if entry.is_absolute() for file in _files(entry))
    taken = {file for file, _ in tables}
    files = dict.fromkeys((file, None) for file in plain if file not in taken) | tables
    uses = Counter([*(matrix_name(file) for file, _ in files), *(recipe.name for recipe in recipes)])

    def name(file: Path, columns: Any) -> str:
        return matrix_name(file) if uses[matrix_name(file)] == 1 else " ".join(map(str, (file, *(columns or ()))))

    return [
        *(Input(name=name(file, columns), file=file, columns=columns) for file, columns in files),
        *(_from_collection(campaign, str(entry)) for entry in entries if not entry.is_absolute()),
        *(Input(name=recipe.name, recipe=recipe) for recipe in recipes),
    ]


def with_transposes(campaign: Campaign) -> list[Input]:
    """Each matrix, and its transpose if a backward pass needs that. A recording has its own."""
    inputs = inputs_of(campaign)
    flipped = [each for each in inputs if not each.is_recorded] if campaign.on_one_side(is_transposed=True) else []
    return inputs + [each.model_copy(update={"name": f"{each.name}.T", "is_transposed": True}) for each in flipped]


def _from_collection(campaign: Campaign, name: str) -> Input:
    url = f"{campaign.suitesparse_url.rstrip('/')}/{name}.tar.gz"
    return Input(name=name, file=campaign.results / downloads.FOLDER / f"{name}.tar.gz", url=url)


def _files(path: Path) -> list[Path]:
    if not path.exists():
        raise ValueError(f"matrices: there is no file or folder {path}")
    files = sorted(filter(is_matrix_file, path.rglob("*"))) if path.is_dir() else [path]
    if not files:
        raise ValueError(f"matrices: the folder {path} holds no {', '.join(SUFFIXES)} file")
    return files
