"""The tuned cases that are most like a given one."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydantic_core import from_json

from autotune_lib.database import store
from autotune_lib.database.records import Record
from autotune_lib.files import edition_of
from autotune_lib.matrix.dtypes import BYTES
from autotune_lib.ops.case import Case

_OTHER_GPU = 1.0


@dataclass(frozen=True, eq=False)
class Subject:
    records: Sequence[Record]  # of one case, matrix and GPU model, fastest first


class Neighbour(NamedTuple):
    distance: float  # 1 is about five times the entries, or three times the width
    subject: Subject


def _position(case: Case, features: Mapping[str, float]) -> list[float]:
    """A feature that a record lacks counts as 1."""
    rows, cols, nnz, longest, spread, bundle_reuse, panel_reuse, dia_padding = (
        features.get(name, 1)
        for name in ("rows", "cols", "nnz", "row_max", "row_spread", "bundle_reuse", "panel_reuse", "dia_padding")
    )
    weighted_sizes = [
        (0.6, nnz * case.heads),
        (0.8, nnz / max(1, rows) + 1),
        (0.3, longest * rows / max(1, nnz)),
        (0.5, spread + 1),
        (2.0, bundle_reuse),
        (0.5, panel_reuse),
        (0.2, cols),
        (0.5, min(4, dia_padding)),
        (1.0, max(case.width, case.value_width) * BYTES[case.dtype]),
        (1.0, BYTES[case.dtype]),
        (0.5, case.load_bytes),
        (0.4, 1 + (case.has("weighted") or case.has("given"))),
        (1.0, 1 + case.has("tf32")),
    ]
    return [weight * math.log(max(1, size)) for weight, size in weighted_sizes]


class _Index:
    """The subjects of one operation in one file. Their records are read when they are first wanted."""

    def __init__(self, path: Path, op: str) -> None:
        self._path, self._subjects = path, dict[int, Subject]()
        with store.reading(path) as connection:
            rows = connection.execute(
                "SELECT gpu, features, group_concat(rowid), dtype, variant, width, layout FROM records "
                "WHERE op = ? GROUP BY fingerprint, gpu, dtype, variant, width, layout",
                [op],
            ).fetchall()
            self._positions = np.array([_position(Case(op, *row[3:]), from_json(row[1])) for row in rows])
        self._models, self._gpus = np.unique([row[0] for row in rows], return_inverse=True)
        self._row_ids = [row[2] for row in rows]

    def nearest(self, gpu: str, position: list[float], count: int) -> list[Neighbour]:
        if not self._row_ids:
            return []
        distances = np.linalg.norm(self._positions - position, axis=1) + _OTHER_GPU * (self._models != gpu)[self._gpus]
        last = min(count, len(distances)) - 1
        near = np.flatnonzero(distances <= np.partition(distances, last)[last])
        chosen = near[np.argsort(distances[near], kind="stable")[:count]].tolist()
        if unread := [subject for subject in chosen if subject not in self._subjects]:
            with store.reading(self._path) as connection:
                for subject in unread:
                    clause = f"WHERE rowid IN ({self._row_ids[subject]}) ORDER BY time_us"
                    self._subjects[subject] = Subject(store.select(connection, clause))
        return [Neighbour(float(distances[subject]), self._subjects[subject]) for subject in chosen]


@lru_cache(maxsize=32)
def _index(path: Path, op: str, edition: tuple[int, ...]) -> _Index:
    return _Index(path, op)


def nearest(path: Path, gpu: str, case: Case, features: Mapping[str, float], count: int) -> list[Neighbour]:
    """Nearest first. Any dtype, width, variant and GPU model of the operation may be among them."""
    with store.explained(path):
        edition = edition_of(path)
    index = _index(path, case.op, edition)
    return index.nearest(gpu, _position(case, features), count)
