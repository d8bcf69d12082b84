"""The features and the fingerprint of a matrix, from one launch on its device."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from autotune_lib import paths
from autotune_lib.gpu.device import Device, Geometry
from autotune_lib.gpu.launcher import launcher
from autotune_lib.matrix.csr import Csr, to_host
from autotune_lib.matrix.features import BUNDLE_ROWS, PANEL_ROWS, SKETCH_BITS, Counts, features_of, sketch_slots
from autotune_lib.matrix.hashing import fingerprint_from
from autotune_lib.specs.spec import read_source

_THREADS, _BLOCKS_EACH = 256, 8


@dataclass(frozen=True)
class Survey:
    features: dict[str, float]
    fingerprint: str


@cache
def survey_source() -> str:
    constants = f"bundle_rows = {BUNDLE_ROWS}, panel_rows = {PANEL_ROWS}, sketch_bits = {SKETCH_BITS}"
    return f"constexpr int {constants};\n{read_source('survey.cu', paths.KERNELS / 'survey.cu')}"


def survey(device: Device, matrix: Csr) -> Survey:
    """The matrix is on the device. Call it inside `device.setup`."""
    rows, cols = matrix.shape
    totals = device.xp.zeros(len(Counts._fields) + 2, "uint64")
    bitmaps = [device.xp.zeros(bits // 32 + 1, "uint32") for bits in (2 * SKETCH_BITS, rows + cols)]
    arrays = [matrix.indptr, matrix.indices, totals, *bitmaps]
    blocks = min(_BLOCKS_EACH * device.gpu.multiprocessors, max(rows, matrix.nnz) // _THREADS + 1)
    sizes: list[np.generic] = [np.int32(rows), np.int32(matrix.nnz), np.uint64(sketch_slots(matrix.nnz))]
    function = device.compile(survey_source(), "survey")
    launcher(device, function, Geometry(blocks, _THREADS), device.stream, sizes, "Q" * len(arrays))(
        *map(device.address, arrays)
    )
    *counts, start_hash, column_hash = to_host(totals).tolist()
    return Survey(features_of(matrix, Counts(*counts)), fingerprint_from(matrix, [start_hash, column_hash]))
