"""A hierarchy's V-cycle. On the way down and up it smooths by Chebyshev's polynomial of degree 2."""

import math
from collections.abc import Callable, Hashable, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from autotune_lib.matrix.csr import Csr
from autotune_lib.multigrid.hierarchy import Hierarchy
from autotune_lib.runtime.state import MatrixState
from autotune_lib.solvers.steps import Addends, DenseProduct, Product, Scaling, Step, Vector, host_function

# The polynomial is small from the largest eigenvalue down to that over this. A wide range would amplify complex ones.
_RANGE = {True: 10, False: 1.5}


def chebyshev_weights(radius: float, is_symmetric: bool) -> list[float]:
    """The reciprocals of the polynomial's roots."""
    least = radius / _RANGE[is_symmetric]
    return [2 / (radius + least + sign * math.sqrt(0.5) * (radius - least)) for sign in (1, -1)]


class Cycle:
    """Each of the hierarchy's matrices has a state, and so climbs the ladder like any other."""

    def __init__(self, hierarchy: Hierarchy, earlier: "Cycle | None" = None) -> None:
        """`earlier` has the same structure, and hands on its formats."""
        self.hierarchy, matrices = hierarchy, [each for level in hierarchy.levels for each in level.matrices]
        parents = earlier._states.values() if earlier else [None] * len(matrices)
        self._states: dict[Csr, MatrixState] = {
            each: MatrixState(each, parent) for each, parent in zip(matrices, parents, strict=True)
        }
        self.kernels: dict[Hashable, Any] = {}  # what solves and calls have bound, for the next ones

    def steps(self, source: Vector, target: Vector, dtype: str, factor: float = 1, addends: Addends = ()) -> list[Step]:
        """`dtype` is that of the levels' vectors."""
        b, x = Vector(source.rows, dtype), Vector(source.rows, dtype)
        return [
            Scaling(self.hierarchy.row_scales, source, b, True),
            *self._from_level(0, b, x),
            Scaling(self.hierarchy.column_scales, x, target, False, factor, addends),
        ]

    def _from_level(self, depth: int, b: Vector, result: Vector) -> Iterator[Step]:
        level = self.hierarchy.levels[depth]
        if level.inverse is not None:
            yield DenseProduct(level.inverse, b, result)
            return
        matrix, *transfers = map(self._states.__getitem__, level.matrices)
        first, second = chebyshev_weights(level.radius, self.hierarchy.is_symmetric)
        x, residual, corrected, smoothed = (Vector(b.rows, b.dtype) for _ in range(4))
        yield Product(matrix, b, x, -first * second, ((first + second, b),))  # both steps, from x = 0
        if transfers:
            prolongator, restrictor = transfers
            coarse_b, coarse_x = (Vector(restrictor.matrix.shape[0], b.dtype) for _ in range(2))
            yield Product(matrix, x, residual, -1, ((1, b),))
            yield Product(restrictor, residual, coarse_b)
            yield from self._from_level(depth + 1, coarse_b, coarse_x)
            yield Product(prolongator, coarse_x, corrected, 1, ((1, x),))
            x = corrected
        yield Product(matrix, x, smoothed, -first, ((first, b), (1, x)))
        yield Product(matrix, smoothed, result, -second, ((second, b), (1, smoothed)))

    @cached_property
    def on_host(self) -> Callable[[np.ndarray], np.ndarray]:
        rows = len(self.hierarchy.row_scales)
        return host_function(self.steps(Vector(rows, "float64"), Vector(rows, "float64"), "float64"))
