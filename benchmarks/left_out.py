"""Cases whose matrix has no record and no stored decision."""

import os
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

from autotune_lib import paths
from autotune_lib.campaign.config import Campaign
from autotune_lib.campaign.inputs import Input, inputs_of
from autotune_lib.campaign.summary import label
from autotune_lib.database import store
from autotune_lib.database.records import Record
from autotune_lib.gpu.device import Device
from autotune_lib.matrix.csr import Csr
from autotune_lib.programs.device_matrix import DeviceMatrix, own_arrays
from autotune_lib.programs.features import find_features
from autotune_lib.programs.problem import Problem
from autotune_lib.selection.background import is_idle

Line = dict[str, Any]


class LeftOut(NamedTuple):
    line: Line  # names the GPU, the matrix and the case
    problem: Problem  # its matrix is on the device
    database: str  # the published records of all other matrices


def database_without(records: Iterable[Record], fingerprint: str, folder: Path) -> Path:
    path = folder / f"without-{fingerprint}" / paths.DATABASE_NAME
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


def wait_for_background() -> None:
    """So that what one run has left compiling is timed neither in the next one nor in the peer's."""
    while not is_idle():
        time.sleep(0.005)


def each_left_out(device: Device, campaign: Campaign, sources: Sequence[Input] = ()) -> Iterator[tuple[str, Csr, str]]:
    """Each matrix's name, the matrix on the device as it was read, and the published records of all others.

    `sources` take the place of the campaign's own matrices.
    """
    published = store.read_all(paths.PUBLISHED / paths.DATABASE_NAME)
    for source in sources or inputs_of(campaign):
        with device.setup():
            identity = find_features(device, (matrices := [source.load(device.xp)])[0]).fingerprint
        with no_decisions() as folder:
            yield source.name, matrices.pop(), str(database_without(published, identity, folder))


def left_out(device: Device, campaign: Campaign, sources: Sequence[Input] = ()) -> Iterator[LeftOut]:
    generated = {source.name for source in sources or inputs_of(campaign) if source.recipe}
    for name, matrix, database in each_left_out(device, campaign, sources):
        with device.setup():
            found = find_features(device, matrix := campaign.as_measured(matrix))
        for case in campaign.cases(matrix):
            line: Line = {"gpu": device.gpu.model, "matrix": name, "case": label(case), "origin": "measured"}
            line |= {"generated": name in generated}
            device_matrix = DeviceMatrix(device, matrix, own_arrays(matrix))
            with device.setup():
                problem = Problem.of_matrix(device_matrix, found.features, case, found.fingerprint).narrowed()
            yield LeftOut(line, problem, database)
