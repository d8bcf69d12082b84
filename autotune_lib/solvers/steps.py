"""An operator as a list of steps over vectors, which a solve launches as part of its own program."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from autotune_lib.matrix.csr import Array
from autotune_lib.multigrid.algebra import in_scipy
from autotune_lib.programs.device_matrix import on_host
from autotune_lib.runtime.state import MatrixState


@dataclass(frozen=True, eq=False)
class Vector:
    """One step writes it, and later ones read it."""

    rows: int
    dtype: str


Addends = tuple[tuple[float, Vector], ...]  # at most two vectors, each with its factor


class Product(NamedTuple):
    """target = factor * (matrix @ source) + the addends"""

    matrix: MatrixState
    source: Vector
    target: Vector
    factor: float = 1.0
    addends: Addends = ()

    @property
    def is_plain(self) -> bool:
        return self.factor == 1 and not self.addends


class DenseProduct(NamedTuple):
    """target = matrix @ source, with a small matrix in float64."""

    matrix: Array
    source: Vector
    target: Vector


class Scaling(NamedTuple):
    """target = factor * scales * source + the addends, where a cycle is entered or left.

    Between the two, vectors in float32 are kept in range by a power of two.
    """

    scales: Array
    source: Vector
    target: Vector
    is_entry: bool
    factor: float = 1.0
    addends: Addends = ()


Step = Product | DenseProduct | Scaling


def host_function(steps: Sequence[Step]) -> Callable[[np.ndarray], np.ndarray]:
    """Runs the steps on one vector in float64. The first reads it, and the last writes the result."""
    states = {step.matrix for step in steps if isinstance(step, Product)}
    matrices = {state: in_scipy(on_host(state.matrix)).astype("float64", copy=False) for state in states}

    def run(x: np.ndarray) -> np.ndarray:
        values = {steps[0].source: x}
        for step in steps:
            given = values[step.source]
            if isinstance(step, DenseProduct):
                values[step.target] = step.matrix @ given
                continue
            found = step.factor * (matrices[step.matrix] @ given if isinstance(step, Product) else step.scales * given)
            values[step.target] = sum((factor * values[each] for factor, each in step.addends), found)
        return values[steps[-1].target]

    return run
