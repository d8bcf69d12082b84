"""Finds on the GPU whether a square matrix is symmetric, and made of blocks. Use it inside `device.setup`."""

from collections.abc import Mapping
from typing import NamedTuple

from autotune_lib.gpu.device import Device
from autotune_lib.matrix.csr import Array, Csr, to_host
from autotune_lib.matrix.features import SKETCH_BITS, distinct_pairs, sketch_slots
from autotune_lib.matrix.formats.stored import MAX_PADDING
from autotune_lib.programs.setup_kernels import THREADS, setup_kernel

SYMMETRIC = "has_symmetric_values"
_UNKNOWNS = range(2, 7)
_LEAST_REUSE, _MOST_PADDING, _LONGEST_ROW = 1.5, 1.3, 1024  # of a matrix whose blocks are worth storing
_BLOCKS_EACH = 8


class _Findings(NamedTuple):
    is_asymmetric: int
    is_unsorted: int  # a row's columns do not rise. It is known only for a symmetric matrix
    reach: int  # the largest distance of an entry from the diagonal. It is known only where blocks are sought
    marks: list[int]  # for each number of unknowns, those that its blocks have left in a sketch


def declarations(value_bytes: int) -> str:
    return f"constexpr int sketch_bits = {SKETCH_BITS}; using bits_t = {'long long' if value_bytes == 8 else 'int'};"


def _findings(device: Device, matrix: Csr, values: Array | None, slot_bits: int) -> _Findings:
    count = len(_Findings._fields) - 1 + len(_UNKNOWNS)
    words = device.xp.zeros(count + len(_UNKNOWNS) * SKETCH_BITS // 32, "int32")
    blocks = min(_BLOCKS_EACH * device.gpu.multiprocessors, matrix.nnz // THREADS + 1)
    launch = setup_kernel(device, "find_symmetry", blocks, 3, 5, declarations(8 if values is None else values.itemsize))
    arrays = (0 if each is None else device.address(each) for each in (matrix.indptr, matrix.indices, values))
    launch(matrix.shape[0], matrix.nnz, slot_bits, *arrays, address := device.address(words), address + 4 * count)
    is_asymmetric, is_unsorted, reach, *marks = to_host(words[:count]).tolist()
    return _Findings(is_asymmetric, is_unsorted, reach, marks)


def is_own_transpose(device: Device, matrix: Csr) -> bool:
    """Whether the transpose has the very same arrays."""
    found = _findings(device, matrix, matrix.values, 0)
    return not (found.is_asymmetric or found.is_unsorted)


def value_features(device: Device, matrix: Csr, values: Array, features: Mapping[str, float]) -> dict[str, float]:
    """The variables of the formats that store symmetric values once, or blocks. Nothing runs if neither could serve."""
    rows, nnz = matrix.shape[0], matrix.nnz
    may_have_blocks = features["bundle_reuse"] >= _LEAST_REUSE and features["row_max"] <= _LONGEST_ROW
    if rows != matrix.shape[1] or not nnz or not (may_have_blocks or features["dia_padding"] <= MAX_PADDING):
        return {}
    found = _findings(device, matrix, values, (sketch_slots(nnz).bit_length() - 1) * may_have_blocks)
    counts = {size: distinct_pairs(nnz, marks) for size, marks in zip(_UNKNOWNS, found.marks, strict=True) if marks}
    fitting = [size for size, count in counts.items() if count * size**2 <= _MOST_PADDING * nnz]
    size = min(fitting, key=lambda each: counts[each] * (values.itemsize * each**2 + 4), default=1)
    known: dict[str, float] = {SYMMETRIC: int(not found.is_asymmetric)}
    if fitting:
        padding = max(1, counts[size] * size**2 / nnz)
        known |= {"node_unknowns": size, "node_padding": padding, "furthest_entry": found.reach}
    return known
