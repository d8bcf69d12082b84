"""Cases whose matrix has no record and no stored decision."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

from autotune_lib import paths
from autotune_lib.binding.problem import Problem
from autotune_lib.binding.resident import Resident, own_arrays
from autotune_lib.binding.survey import survey
from autotune_lib.campaign.config import Campaign
from autotune_lib.campaign.inputs import inputs_of
from autotune_lib.campaign.summary import label
from autotune_lib.database import store
from autotune_lib.database.records import Record
from autotune_lib.gpu.device import Device

Line = dict[str, Any]


class LeftOut(NamedTuple):
    line: Line  # names the GPU, the matrix and the case
    problem: Problem  # its matrix is on the device
    database: str  # the published records of all other matrices


def database_without(records: Iterable[Record], fingerprint: str, folder: Path) -> Path:
    path = folder / f"without-{fingerprint}.sqlite"
    store.merge_into(path, (record for record in records if record.fingerprint != fingerprint))
    return path


@contextmanager
def no_decisions() -> Iterator[Path]:
    """An empty cache folder in place of the user's."""
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        mock.patch.dict(os.environ, XDG_CACHE_HOME=folder),
    ):
        yield Path(folder)


def left_out(device: Device, campaign: Campaign) -> Iterator[LeftOut]:
    published = store.read_all(paths.PUBLISHED / paths.DATABASE_NAME)
    for source in inputs_of(campaign):
        with device.setup():
            matrix = campaign.as_measured(source.load(device.xp))
            found = survey(device, matrix)
        with no_decisions() as folder:
            database = str(database_without(published, found.fingerprint, folder))
            for case in campaign.cases(matrix):
                line = {"gpu": device.gpu.model, "matrix": source.name, "case": label(case), "origin": "measured"}
                problem = Problem.of_matrix(
                    Resident(device, matrix, own_arrays(matrix)), found.features, case, found.fingerprint
                )
                yield LeftOut(line, problem, database)
