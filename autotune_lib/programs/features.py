"""The features and the fingerprint of a matrix, from one launch on its device."""

from dataclasses import dataclass
from itertools import accumulate

from autotune_lib.gpu.device import Device
from autotune_lib.matrix.csr import Csr, to_host
from autotune_lib.matrix.features import BUNDLE_ROWS, PANEL_ROWS, SKETCH_BITS, Counts, features_of, sketch_slots
from autotune_lib.matrix.hashing import fingerprint_from
from autotune_lib.programs.setup_kernels import THREADS, setup_kernel

DECLARATIONS = f"constexpr int bundle_rows = {BUNDLE_ROWS}, panel_rows = {PANEL_ROWS}, sketch_bits = {SKETCH_BITS};"
_BLOCKS_EACH = 8


@dataclass(frozen=True)
class MatrixFeatures:
    features: dict[str, float]
    fingerprint: str


def find_features(device: Device, matrix: Csr) -> MatrixFeatures:
    """The matrix is on the device. Call it inside `device.setup`."""
    rows, cols = matrix.shape
    # One array holds the totals and then both bitmaps, since each allocation takes about as long as the launch.
    lengths = (len(Counts._fields) + 2, 2 * SKETCH_BITS // 64 + 1, (rows + cols) // 64 + 1)
    words = device.xp.zeros(sum(lengths), "uint64")
    parts = [device.address(words) + words.itemsize * first for first in accumulate(lengths[:-1], initial=0)]
    arrays = [device.address(matrix.indptr), device.address(matrix.indices), *parts]
    blocks = min(_BLOCKS_EACH * device.gpu.multiprocessors, max(rows, matrix.nnz) // THREADS + 1)
    launch = setup_kernel(device, "features", blocks, 3, len(arrays), DECLARATIONS)
    launch(rows, matrix.nnz, sketch_slots(matrix.nnz).bit_length() - 1, *arrays)
    *counts, start_hash, column_hash = to_host(words[: lengths[0]]).tolist()
    return MatrixFeatures(features_of(matrix, Counts(*counts)), fingerprint_from(matrix, [start_hash, column_hash]))
