"""The matrices that a campaign names, one by one."""

import dataclasses
import json
import os
import sys
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType
from typing import Any

from pydantic import BaseModel

from autotune_lib.campaign import downloads
from autotune_lib.campaign.config import Campaign, EdgeList
from autotune_lib.campaign.folders import FolderScan, listing, shown
from autotune_lib.campaign.work import Work
from autotune_lib.files import digest_of
from autotune_lib.matrix.construct import transposed
from autotune_lib.matrix.csr import Csr
from autotune_lib.matrix.generators import Recipe
from autotune_lib.matrix.readers import matrix_name, read_matrix
from autotune_lib.matrix.readers.edge_columns import Columns
from autotune_lib.matrix.readers.names import SUFFIXES
from autotune_lib.runtime.call_log import CALLS_SUFFIX
from autotune_lib.specs.documents import validated

_DIGEST_BYTES = 2**16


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
        """The work for this matrix. One that a program has recorded is tuned for the recorded calls."""
        if not self.is_recorded:
            return usual.on_one_side(self.is_transposed) or usual
        try:
            lines = sorted(set(self._calls().read_text(encoding="utf-8-sig").splitlines()))
            uses = [json.loads(line) for line in lines if line.strip()]
        except ValueError as error:
            raise ValueError(f"{self._calls()} is not JSON Lines: {error}") from None
        return validated(Work, dict(usual) | {"operations": uses}, self._calls())

    def file_digest(self) -> str | None:
        """A hash of the file's start and end. It tells apart files with the same name, size and date."""
        if not self.file:
            return None
        try:
            with self.file.open("rb") as file:
                start = file.read(_DIGEST_BYTES)
                file.seek(max(len(start), file.seek(0, os.SEEK_END) - _DIGEST_BYTES))
                return digest_of(start + file.read())
        except OSError:
            return None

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
    """Each matrix once. Those that share a name are told apart by their paths and columns, or by their recipes."""
    recipes = dict.fromkeys(entry for entry in campaign.matrices if not isinstance(entry, Path | EdgeList))
    fetched = dict.fromkeys(entry for entry in campaign.matrices if isinstance(entry, Path) and not entry.is_absolute())
    files = _files_of(campaign)
    uses = Counter([*(matrix_name(file) for file, _ in files), *(recipe.name for recipe in recipes)])

    def name(short: str, long: Iterable[Any]) -> str:
        return shown(short if uses[short] == 1 else " ".join(map(str, long)))

    return [
        *(
            Input(name=name(matrix_name(file), (file, *(columns or ()))), file=file, columns=columns)
            for file, columns in files
        ),
        *(_from_collection(campaign, str(entry)) for entry in fetched),
        *(Input(name=name(each.name, dict.fromkeys([each.name, untitled(each)])), recipe=each) for each in recipes),
    ]


def untitled(recipe: Recipe) -> str:
    """The name that the recipe would have without a title. That name spells out its fields."""
    return recipe.model_copy(update={"title": None}).name


def with_transposes(campaign: Campaign) -> list[Input]:
    """Each matrix, and its transpose if a backward pass needs it. A recorded matrix gets no transpose added here."""
    inputs = inputs_of(campaign)
    taken = {each.name for each in inputs}
    for each in [each for each in inputs if not each.is_recorded] if campaign.on_one_side(is_transposed=True) else []:
        name = f"{each.name}.T" if f"{each.name}.T" not in taken else f"the transpose of {each.name}"
        inputs.append(each.model_copy(update={"name": name, "is_transposed": True}))
    return inputs


def _from_collection(campaign: Campaign, name: str) -> Input:
    url = f"{campaign.suitesparse_url.rstrip('/')}/{name}.tar.gz"
    return Input(name=name, file=campaign.results / downloads.FOLDER / f"{name}.tar.gz", url=url)


def _files_of(campaign: Campaign) -> list[tuple[Path, Any]]:
    """Each matrix file with its columns. It prints the files in folders that are passed over.

    A file is taken once, even if it is also listed with its columns, or if two links lead to it.
    """
    passed_over: dict[Path, str] = {}
    taken: set[str] = set()

    def is_taken(path: Path) -> bool:
        return os.path.realpath(path) in taken

    def found(path: Path, columns: Columns | None) -> list[Path]:
        if not path.exists():
            raise ValueError(f"matrices: there is no file or folder {path}")
        if not path.is_dir():
            return [path]
        search = FolderScan(path, campaign.results, columns)
        if not (search.matrices or any(map(is_taken, search.passed_over))):
            start = f"matrices: the folder {path} holds no matrix, such as a {', '.join(SUFFIXES)} file"
            raise ValueError("\n".join([start, *listing(search.passed_over)]))
        passed_over.update(search.passed_over)
        return search.matrices

    listed = (entry for entry in campaign.matrices if isinstance(entry, EdgeList))
    tables = dict.fromkeys((file, table.columns) for table in listed for file in found(table.file, table.columns))
    taken.update(os.path.realpath(file) for file, _ in tables)
    entries = dict.fromkeys(entry for entry in campaign.matrices if isinstance(entry, Path) and entry.is_absolute())
    files = []
    for file in (file for entry in entries for file in found(entry, None)):
        if not is_taken(file):
            taken.add(os.path.realpath(file))
            files.append((file, None))
    if left := {path: reason for path, reason in passed_over.items() if not is_taken(path)}:
        print("Passed over, unless you list them under `matrices`:", *listing(left), sep="\n", file=sys.stderr)
    return [*files, *tables]
