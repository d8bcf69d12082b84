"""The tuned cases that are most like a given one."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple
from weakref import WeakValueDictionary

import numpy as np
from pydantic_core import from_json

from autotune_lib.database import store
from autotune_lib.database.records import Record
from autotune_lib.files import edition_of
from autotune_lib.gpu.driver import Gpu
from autotune_lib.matrix.dtypes import BYTES
from autotune_lib.ops.case import Case
from autotune_lib.specs.spec_variables import GPU_VARIABLES

_OTHER_GPU, _LIKE_GPU = 1.0, 0.1  # added to the distance. A like GPU has equal multiprocessors and shared memory


@dataclass(frozen=True, eq=False)
class Subject:
    records: Sequence[Record]  # of one case, matrix and GPU model, fastest first


class Neighbour(NamedTuple):
    distance: float  # 1 is about five times the entries, or three times the width
    subject: Subject


def _position(case: Case, features: Mapping[str, float]) -> list[float]:
    """A case's coordinates: weighted logarithms of its sizes. A feature that a record lacks counts as 1."""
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
        (0.7, 1 + features.get("has_symmetric_values", 0)),
        (0.7, min(2, features.get("node_unknowns", 1))),
        (1.0, max(case.width, case.value_width) * BYTES[case.dtype]),
        (1.0, BYTES[case.dtype]),
        (0.5, case.load_bytes),
        (0.4, 1 + (case.has("weighted") or case.has("given"))),
        (1.0, 1 + case.has("tf32")),
        (1.0, 1 + (case.heads > 1)),
        *((2.0, 1 + case.has(word)) for word in ("gat", "gatv2", "edged")),
    ]
    return [weight * math.log(max(1, size)) for weight, size in weighted_sizes]


class _Index:
    """The positions of one operation's subjects in one file, for one GPU. Records are read when first wanted."""

    def __init__(self, path: Path, op: str, gpu: Gpu) -> None:
        self._path, self._subjects = path, dict[int, Subject]()
        closest: dict[tuple[str, Case], tuple[float, str, list[float]]] = {}
        with store.reading(path) as connection:
            for model, fingerprint, text, row_ids, *traits in connection.execute(
                "SELECT gpu, fingerprint, features, group_concat(rowid), dtype, variant, width, layout FROM records "
                "WHERE op = ? GROUP BY fingerprint, gpu, dtype, variant, width, layout",
                [op],
            ):
                features, key = from_json(text), (fingerprint, Case(op, *traits))
                is_like = all(features.get(variable) == getattr(gpu, variable) for variable in GPU_VARIABLES)
                offset = 0 if model == gpu.model else _LIKE_GPU if is_like else _OTHER_GPU
                if key not in closest or offset < closest[key][0]:
                    closest[key] = offset, row_ids, _position(key[1], features)
        self.tuned = set(closest)  # pairs of a fingerprint and a case
        self._row_ids = [row_ids for _, row_ids, _ in closest.values()]
        self._offsets = np.array([offset for offset, _, _ in closest.values()])
        self._positions = np.array([position for _, _, position in closest.values()])

    def nearest(self, position: list[float], count: int) -> list[Neighbour]:
        if not self._row_ids:
            return []
        apart = self._positions - position
        distances = np.sqrt(np.einsum("ij,ij->i", apart, apart)) + self._offsets
        last = min(count, len(distances)) - 1
        near = np.flatnonzero(distances <= np.partition(distances, last)[last])
        chosen = near[np.argsort(distances[near], kind="stable")[:count]].tolist()
        if unread := [subject for subject in chosen if subject not in self._subjects]:
            self._read(unread)
        return list(map(Neighbour, distances[chosen].tolist(), map(self._subjects.__getitem__, chosen)))

    def _read(self, subjects: list[int]) -> None:
        owners = sorted((int(row), subject) for subject in subjects for row in self._row_ids[subject].split(","))
        with store.reading(self._path) as connection:
            clause = f"WHERE rowid IN ({','.join(str(row) for row, _ in owners)}) ORDER BY rowid"
            owned = list(zip(store.select(connection, clause), owners, strict=True))
        found = defaultdict(list)
        for record, (_, subject) in sorted(owned, key=lambda pair: pair[0].time_us):
            found[subject].append(record)
        self._subjects |= {subject: Subject(records) for subject, records in found.items()}


_loaded = WeakValueDictionary[tuple[Path, str, tuple[int, ...]], _Index]()


@lru_cache(maxsize=32)
def _index(path: Path, op: str, gpu: Gpu, edition: tuple[int, ...]) -> _Index:
    index = _loaded[path, op, edition] = _Index(path, op, gpu)
    return index


def is_known_absent(path: Path, case: Case, fingerprint: str) -> bool:
    """Whether an index in memory shows that the file has no record of this matrix and case, without opening it."""
    try:
        index = _loaded.get((path, case.op, edition_of(path)))
    except OSError:
        return False
    return index is not None and (fingerprint, case) not in index.tuned


def nearest(path: Path, gpu: Gpu, case: Case, features: Mapping[str, float], count: int) -> list[Neighbour]:
    """Nearest first. Any dtype, width and variant of the operation may be among them, each from one GPU model."""
    with store.explained(path):
        edition = edition_of(path)
    return _index(path, case.op, gpu, edition).nearest(_position(case, features), count)
