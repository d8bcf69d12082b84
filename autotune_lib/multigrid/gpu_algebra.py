"""The same operations in our kernels. Use them inside `device.setup`.

cuSPARSE's sparse product would need memory for every term, which is many times the matrix's.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from autotune_lib.gpu.device import Device
from autotune_lib.matrix.csr import MAX_SIZE, Array, Csr
from autotune_lib.multigrid.algebra import Algebra, TooDense
from autotune_lib.programs import coo_to_csr
from autotune_lib.programs.setup_kernels import THREADS, setup_kernel

_TIMES, _LARGEST, _HEAVIEST = range(3)
_WARP, _BLOCKS_EACH, _ENTRIES_EACH_LANE, _TERMS_EACH_LANE = 32, 16, 4, 12
_WHOLE_SLOTS = 2**22  # in all the tables that have a slot for every column


class _Tier(NamedTuple):
    """The rows that one launch of a product takes."""

    count: int  # type: ignore[assignment]
    lanes: int
    listed: Array | None = None
    is_whole: bool = False


def _power_of_two(wanted: float, most: int) -> int:
    return min(most, 1 << round(math.log2(max(1, wanted))))


def _mean_length(matrix: Csr) -> float:
    return matrix.nnz / max(1, matrix.shape[0])


class GpuAlgebra(Algebra):
    def __init__(self, device: Device) -> None:
        self._device, self.xp = device, device.xp

    def _addresses(self, *arrays: Array | None) -> Iterator[int]:
        return (0 if each is None else self._device.address(each) for each in arrays)

    def _blocks(self, threads: int) -> int:
        """There are few distinct counts, so that launches can be reused."""
        return min(_BLOCKS_EACH * self._device.gpu.multiprocessors, 4 ** math.ceil(math.log(threads / THREADS + 1, 4)))

    def _over_rows(self, job: int, matrix: Csr, given: Array | None) -> Array:
        rows, lanes = matrix.shape[0], _power_of_two(_mean_length(matrix) / _ENTRIES_EACH_LANE, _WARP)
        results = self.xp.empty(rows, "int32" if job == _HEAVIEST else "float64")
        launch = setup_kernel(self._device, "over_rows", self._blocks(rows * lanes), 3, 5)
        launch(job, rows, lanes, *self._addresses(matrix.indptr, matrix.indices, matrix.values, given, results))
        return results

    def times(self, matrix: Csr, x: Array | None = None) -> Array:
        return self._over_rows(_TIMES, matrix, x)

    def largest(self, matrix: Csr) -> Array:
        return self._over_rows(_LARGEST, matrix, None)

    def heaviest(self, graph: Csr, labels: Array) -> Array:
        return self._over_rows(_HEAVIEST, graph, labels)

    def product(self, left: Csr, right: Csr, most_entries: float) -> Csr:
        xp, rows = self.xp, left.shape[0]
        lengths, units = xp.zeros(rows + 1, "int32"), xp.empty(rows, "int32")
        given = partial(self._multiply, left, right, lengths[1:], units)
        terms = _mean_length(left) * _mean_length(right)
        tiers = [_Tier(rows, _power_of_two(1 + terms / _TERMS_EACH_LANE, THREADS))]
        while True:
            overflowed = xp.empty((tier := tiers[-1]).count, "int32")
            if not (count := self._device.counted(given(tier, None, None, None, overflowed), 1)[0]):
                break
            tiers.append(_Tier(count, min(THREADS, 4 * tier.lanes), overflowed, tier.lanes == THREADS))
        ends = xp.cumsum(lengths, dtype="int64")
        if (nnz := int(ends[-1])) > min(most_entries, MAX_SIZE):
            raise TooDense
        arrays = ends.astype("int32"), xp.empty(nnz, "int32"), xp.empty(nnz, "float64")
        for tier in tiers:
            given(tier, *arrays, None)(0)
        return Csr(*arrays, (rows, right.shape[1]))

    def _multiply(
        self, left: Csr, right: Csr, lengths: Array, units: Array, tier: _Tier, *results: Array | None
    ) -> Callable[[int], None]:
        """Returns a launch of cuda/setup/multiply_sparse.cu that takes the address of its counter."""
        blocks, cols, tables = self._blocks(tier.count * tier.lanes), right.shape[1], [None, None]
        if tier.is_whole:
            blocks = min(blocks, 1 + _WHOLE_SLOTS // cols)
            tables = [self.xp.empty(blocks * cols, each) for each in ("int32", "int64")]
        arrays = [tier.listed, *(a for m in (left, right) for a in (m.indptr, m.indices, m.values))]
        arrays += [*tables, lengths, units, *results]
        sizes = tier.count, tier.lanes, _power_of_two(_mean_length(right) / 2, min(_WARP, tier.lanes)), cols
        launch = setup_kernel(self._device, "multiply_sparse", blocks, len(sizes), len(arrays) + 1)
        return lambda counter: launch(*sizes, *self._addresses(*arrays), counter)

    def transposed(self, matrix: Csr) -> Csr:
        return coo_to_csr.transposed(self._device, matrix) or super().transposed(matrix)

    def kept(self, array: Array) -> Array:
        return self._device.keep(array)
