"""The operations that building the levels needs, in NumPy and SciPy. Every result is the same in each run.

Most of the work is formulas, which are valid both in Python and in C++, so that a GPU runs each as one kernel.

- A formula is assignments and then its result, with `;` between them. It names its operands: arrays and numbers.
- In a formula for each row, `i` is the row. `row_sum` and `row_max` reduce a term over its entries, and `row_max` is at
  least -1. Such a term, like a formula for each entry, may use `row`, `column`, `value` and `entry`.
- The functions are `abs`, `sqrt`, `where`, `minimum`, `maximum` and `hashed`, a fixed random number below 2^30.
  Comparisons are joined by `&` and `|`, in brackets.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from types import CodeType, ModuleType
from typing import Any

import numpy as np
import scipy.sparse

from autotune_lib.matrix import construct
from autotune_lib.matrix.csr import Array, Csr
from autotune_lib.matrix.hashing import mix

Rows = Csr | int  # a matrix, or only a number of rows for a formula that needs no entries
_SAMPLED = 32  # one row in so many foretells a product's size
_FUNCTIONS = {name: getattr(np, name) for name in ("abs", "sqrt", "where", "minimum", "maximum")}
_FUNCTIONS["hashed"] = lambda numbers: (mix(numbers.astype("uint64") + np.uint64(1)) >> np.uint64(34)).astype("int32")


class TooDense(Exception):
    """A product would have more entries than it may, or take too long."""


def in_scipy(matrix: Csr) -> scipy.sparse.csr_array:
    values = np.ones(matrix.nnz, bool) if matrix.values is None else matrix.values
    return scipy.sparse.csr_array((values, matrix.indices, matrix.indptr), matrix.shape)


def count_of(rows: Rows) -> int:
    return rows if isinstance(rows, int) else rows.shape[0]


def statements_of(formula: str) -> list[str]:
    return [" ".join(each.split()) for each in formula.split(";")]


@cache
def _code_of(formula: str) -> CodeType:
    *assignments, result = statements_of(formula)
    return compile("; ".join([*assignments, f"result = {result}"]), "<formula>", "exec")


def _reduced(function: np.ufunc, least: int, matrix: Csr, terms: np.ndarray) -> np.ndarray:
    filled, found = np.flatnonzero(matrix.row_lengths()), np.full(matrix.shape[0], float(least))
    found[filled] = function(least, function.reduceat(terms, matrix.indptr[filled], dtype="float64"))
    return found


def _evaluated(rows: Rows, formula: str, operands: dict[str, Any]) -> Any:
    code = _code_of(formula)
    names = {**_FUNCTIONS, **operands, "i": np.arange(count_of(rows))}
    if isinstance(rows, Csr):
        names |= {"row_sum": partial(_reduced, np.add, 0, rows), "row_max": partial(_reduced, np.maximum, -1, rows)}
        makers = {
            "row": lambda: np.repeat(names["i"], rows.row_lengths()),
            "column": lambda: rows.indices,
            "value": lambda: np.ones(rows.nnz) if rows.values is None else rows.values.astype("float64", copy=False),
            "entry": lambda: np.arange(rows.nnz),
        }
        names |= {name: make() for name, make in makers.items() if name in code.co_names}
    with np.errstate(all="ignore"):
        exec(code, names)
    return names["result"]


class Algebra:
    """A result that `is_kept` is in memory that may outlast the set-up."""

    xp: ModuleType = np

    def per_row(
        self, rows: Rows, formula: str, dtype: str = "float64", is_kept: bool = False, **operands: Any
    ) -> Array:
        return np.broadcast_to(_evaluated(rows, formula, operands), count_of(rows)).astype(dtype)

    def per_entry(
        self, matrix: Csr, formula: str, dtype: str = "float64", is_kept: bool = False, **operands: Any
    ) -> Array:
        with np.errstate(over="ignore"):
            return _evaluated(matrix, formula, operands).astype(dtype, copy=False)

    def sums(self, rows: Rows, formula: str, **operands: Any) -> list[float]:
        """The sums over all rows of a formula's results, of which there may be several."""
        found = _evaluated(rows, formula, operands)
        with np.errstate(all="ignore"):
            return [float(each.sum()) for each in (found if isinstance(found, tuple) else [found])]

    def greatest(self, rows: Rows, formula: str, **operands: Any) -> float:
        """The greatest of the rows' results, or 0."""
        return float(_evaluated(rows, formula, operands).max(initial=0))

    def revalued(self, matrix: Csr, formula: str, **operands: Any) -> Csr:
        return Csr(matrix.indptr, matrix.indices, self.per_entry(matrix, formula, **operands), matrix.shape)

    def product(self, left: Csr, right: Csr, most_entries: float = math.inf, is_kept: bool = False) -> Csr:
        """left @ right in float64, with sorted columns. An entry whose terms cancel stays. Raises TooDense.

        `is_kept` is for its structure.
        """
        first, second = (in_scipy(replace(each, values=None)) for each in (left, right))
        foretold = (first[::_SAMPLED] @ second).nnz * _SAMPLED
        if foretold > 4 * most_entries or (found := first @ second).nnz > most_entries:
            raise TooDense
        sums = in_scipy(left) @ in_scipy(right)  # which leaves out zeros
        found.sort_indices(), sums.sort_indices()
        values = sums.data if sums.nnz == found.nnz else (sums + 1j * found).data.real.copy()
        return Csr(found.indptr.astype("int32"), found.indices.astype("int32"), values, found.shape)

    def weighted_sum(self, terms: Sequence[tuple[float, Csr]]) -> Csr:
        """It is a product with the matrices, stacked one above the other."""
        xp, (factors, matrices), (rows, cols) = self.xp, zip(*terms, strict=True), terms[0][1].shape
        firsts = np.cumsum([0, *(each.nnz for each in matrices)]).tolist()
        starts = [
            matrices[0].indptr[:1],
            *(each.indptr[1:] + first for each, first in zip(matrices, firsts, strict=False)),
        ]
        entries = (xp.concatenate([getattr(each, name) for each in matrices]) for name in ("indices", "values"))
        stacked = Csr(xp.concatenate(starts), next(entries), next(entries), (len(terms) * rows, cols))
        places = xp.arange(len(terms) * rows, dtype="int32").reshape(len(terms), rows).T.ravel()
        weights = xp.tile(xp.asarray(factors, "float64"), rows)
        picking = Csr(xp.arange(rows + 1, dtype="int32") * len(terms), places, weights, (rows, len(places)))
        return self.product(picking, stacked)

    def transposed(self, matrix: Csr) -> Csr:
        return construct.transposed(matrix)

    def kept(self, array: Array) -> Array:
        """The array in memory that may outlast the set-up."""
        return array
