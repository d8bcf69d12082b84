"""The same operations in our kernels. Use them inside `device.setup`.

cuSPARSE's sparse product would need memory for every term, which is many times the matrix's.
"""

import ast
import math
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from autotune_lib.gpu.device import Device
from autotune_lib.gpu.kernel import Geometry
from autotune_lib.gpu.launcher import launcher
from autotune_lib.matrix.csr import MAX_SIZE, Array, Csr, to_host
from autotune_lib.multigrid.algebra import Algebra, Rows, TooDense, count_of, statements_of
from autotune_lib.programs import coo_to_csr
from autotune_lib.programs.setup_kernels import THREADS, setup_kernel, setup_source

_PER_ROW, _PER_ENTRY, _SUMS, _GREATEST = range(4)
_C_TYPES = {"?": "bool", "i": "int", "f": "float", "d": "double"}
_Types = tuple[tuple[str, str], ...]
_WARP, _BLOCKS_EACH, _ENTRIES_EACH_LANE, _TERMS_EACH_LANE = 32, 16, 4, 12
_MANY_ENTRIES = 2**18  # before a product with more, unused memory is worth freeing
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


def formula_declarations(kind: int, formula: str, value_and_result: str, operands: _Types) -> tuple[str, int]:
    """What cuda/setup/formula.cu needs, and the number of results. Types are NumPy's codes, and a number has none."""
    *assignments, result = statements_of(formula)
    tree = ast.parse(result, mode="eval").body
    results = [ast.unparse(each) for each in (tree.elts if isinstance(tree, ast.Tuple) else [tree])]
    value, found = map(_C_TYPES.__getitem__, value_and_result)
    parameters = (
        f", const {_C_TYPES[own]}* __restrict__ {name}" if own else f", double {name}" for name, own in operands
    )
    lines = [
        f"using value_t = {value};\nusing result_t = {found};",
        f"constexpr int kind = {kind}, result_count = {len(results)};",
        f"#define is_per_entry {int(kind == _PER_ENTRY)}",
        f"#define OPERANDS {''.join(parameters)}",
        f"#define STATEMENTS {''.join(f'const auto {each}; ' for each in assignments)}",
        f"#define RESULTS {', '.join(f'double({each})' for each in results)}",
    ]
    return "\n".join(lines), len(results)


@lru_cache(maxsize=1024)
def _formula_launch(
    device: Device, blocks: int, kind: int, formula: str, value_and_result: str, operands: _Types
) -> tuple[Callable[..., None], int]:
    declarations, count = formula_declarations(kind, formula, value_and_result, operands)
    function = device.compile(setup_source("formula", declarations), "formula")
    codes = "IIQQQQ" + "".join("Q" if own else "d" for _, own in operands)
    return launcher(device, function, Geometry(blocks, THREADS), [], codes), count


class GpuAlgebra(Algebra):
    def __init__(self, device: Device) -> None:
        self._device, self.xp = device, device.xp

    def _addresses(self, *arrays: Array | None) -> Iterator[int]:
        return (0 if each is None else self._device.address(each) for each in arrays)

    def _blocks(self, threads: int) -> int:
        """There are few distinct counts, so that launches can be reused."""
        return min(_BLOCKS_EACH * self._device.gpu.multiprocessors, 4 ** ((threads // THREADS).bit_length() + 1 >> 1))

    def _empty(self, count: int, dtype: str, is_kept: bool) -> Array:
        return self._device.empty(count, dtype) if is_kept else self.xp.empty(count, dtype)

    def _run(self, kind: int, rows: Rows, formula: str, results: Array, operands: dict[str, Any]) -> Array:
        """With no `results`, it returns each block's, as an array on the host with a row for each of the formula's."""
        count, address, arrays, lanes, value_type = count_of(rows), self._device.address, [0, 0, 0], 1, "d"
        if isinstance(rows, Csr):
            arrays = [address(rows.indptr), address(rows.indices), 0 if rows.values is None else address(rows.values)]
            lanes = _power_of_two(_mean_length(rows) / _ENTRIES_EACH_LANE, _WARP)
            value_type = "d" if rows.values is None else rows.values.dtype.char
        types = tuple((name, each.dtype.char if getattr(each, "ndim", 0) else "") for name, each in operands.items())
        blocks, result_type = self._blocks(count * lanes), "d" if results is None else results.dtype.char
        launch, result_count = _formula_launch(self._device, blocks, kind, formula, value_type + result_type, types)
        found = self.xp.empty((result_count, blocks), "float64") if results is None else results
        given = (address(each) if own else each for each, (_, own) in zip(operands.values(), types, strict=True))
        launch(self._device.stream, count, lanes, *arrays, address(found), *given)
        return to_host(found) if results is None else found

    def per_row(
        self, rows: Rows, formula: str, dtype: str = "float64", is_kept: bool = False, **operands: Any
    ) -> Array:
        return self._run(_PER_ROW, rows, formula, self._empty(count_of(rows), dtype, is_kept), operands)

    def per_entry(
        self, matrix: Csr, formula: str, dtype: str = "float64", is_kept: bool = False, **operands: Any
    ) -> Array:
        return self._run(_PER_ENTRY, matrix, formula, self._empty(matrix.nnz, dtype, is_kept), operands)

    def sums(self, rows: Rows, formula: str, **operands: Any) -> list[float]:
        with np.errstate(all="ignore"):
            return self._run(_SUMS, rows, formula, None, operands).sum(axis=1).tolist()

    def greatest(self, rows: Rows, formula: str, **operands: Any) -> float:
        return float(self._run(_GREATEST, rows, formula, None, operands).max())

    def product(self, left: Csr, right: Csr, most_entries: float = math.inf, is_kept: bool = False) -> Csr:
        xp, rows = self.xp, left.shape[0]
        lengths, units = self.per_row(rows + 1, "0", "int32"), xp.empty(rows, "int32")
        given = partial(self._multiply, left, right, lengths[1:], units)
        terms = _mean_length(left) * _mean_length(right)
        tiers = [_Tier(rows, _power_of_two(1 + terms / _TERMS_EACH_LANE, THREADS))]
        while True:
            overflowed = xp.empty((tier := tiers[-1]).count, "int32")
            if not (count := self._device.counted(given(tier, None, None, None, overflowed), 1)[0]):
                break
            tiers.append(_Tier(count, min(THREADS, 4 * tier.lanes), overflowed, tier.lanes == THREADS))
        if (nnz := int(self.sums(rows + 1, "lengths[i]", lengths=lengths)[0])) > min(most_entries, MAX_SIZE):
            raise TooDense
        if nnz > _MANY_ENTRIES:
            self._device.free_idle_temporaries()
        starts = xp.cumsum(lengths, dtype="int32", out=self._empty(rows + 1, "int32", is_kept))
        arrays = starts, self._empty(nnz, "int32", is_kept), xp.empty(nnz, "float64")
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
