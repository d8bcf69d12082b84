"""Writes the matrices and operations that a program runs into a folder, for a campaign to tune."""

import dataclasses
from pathlib import Path

import numpy as np
import scipy.sparse

from autotune_lib.files import append_line, replacing
from autotune_lib.matrix.csr import Csr
from autotune_lib.matrix.hashing import fingerprint
from autotune_lib.ops.sparse import Request
from autotune_lib.programs.device_matrix import on_host
from autotune_lib.selection.lookups import warn_once

CALLS_SUFFIX = ".calls.jsonl"
MOST_MATRICES = 200


class CallLog:
    """Logs the calls of one matrix. The matrix's values stay private: only whether it has any is written."""

    def __init__(self, matrix: Csr) -> None:
        self._matrix, self._name = matrix, ""
        self._written: set[tuple[Path, str, Request]] = set()

    def add(self, folder: Path, op: str, request: Request) -> None:
        if (folder, op, request) in self._written:
            return
        self._written.add((folder, op, request))
        try:
            if self._matrix.nnz and self._store(folder):
                append_line(folder / f"{self._name}{CALLS_SUFFIX}", {"op": op, **request.as_use()})
        except OSError as error:
            warn_once(f"calls cannot be recorded in {folder}: {error.strerror}")

    def _store(self, folder: Path) -> bool:
        if self._name and (folder / f"{self._name}.npz").exists():
            return True
        matrix = on_host(dataclasses.replace(self._matrix, values=None, order=None))
        is_weighted = self._matrix.values is not None
        self._name = f"{matrix.shape[0]}x{matrix.shape[1]}-{fingerprint(matrix)[:12]}{'-weighted' * is_weighted}"
        if (path := folder / f"{self._name}.npz").exists():
            return True
        if sum(1 for _ in folder.glob("*.npz")) >= MOST_MATRICES:
            warn_once(f"{folder} has {MOST_MATRICES} matrices, so no more are recorded")
            return False
        values = np.full(matrix.nnz, 1 + is_weighted, "int8")
        with replacing(path) as scratch, scratch.open("wb") as file:
            scipy.sparse.save_npz(
                file, scipy.sparse.csr_array((values, matrix.indices, matrix.indptr), matrix.shape), False
            )
        return True
