"""A solve's vectors and scalars, and the launches that a method's actions stand for."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np

from autotune_lib.gpu.arrays import Library
from autotune_lib.gpu.chain import Call, can_chain
from autotune_lib.matrix.dtypes import BYTES
from autotune_lib.ops.krylov import (
    BANKS,
    INNER_PRODUCT,
    STATE_SIZE,
    SUM_SIZE,
    Action,
    Multiply,
    Precondition,
    Status,
    Sweep,
)
from autotune_lib.programs.bound import Launch
from autotune_lib.programs.sparse_kernel import fusing
from autotune_lib.solvers.kernels import SolveKernels
from autotune_lib.solvers.task import Task

_AT_FIRST = {"status": Status.RESTING, **dict.fromkeys(("best", "least", "least_m", "lowest", "saved"), math.inf)}


class SolveLaunches:
    """The arrays are from the caller's library, and the launches have workspaces of their own, on the caller's stream.

    So nothing here may be dropped before that stream has been waited for. Use it with the device current.
    """

    def __init__(self, kernels: SolveKernels, task: Task, library: Library, like: Any, rows: int, given: int) -> None:
        """`given` of the systems are in use."""
        self._kernels, self._task, self._library, self._rows, self._given = kernels, task, library, rows, given
        self._device, case, method = kernels.device, kernels.case, task.method
        self._systems, self._capacity = case.width, method.capacity(task.recipe)
        self.stream, self._turn = library.stream(like, self._device.gpu.index), 0
        shape = method.vector_shape(rows, case.width, task.recipe)
        self._vectors, self._row_bytes = library.empty(like, shape, case.dtype), case.width * BYTES[case.dtype]
        self._first_vector, self._vector_bytes = library.address(self._vectors), shape[1] * self._row_bytes
        limits = {name: getattr(task, name) for name in ("most_steps", "leeway", "rtol", "atol", "shift")}
        self._words = method.new_scalars(case.width, task.recipe, **_AT_FIRST, **limits)
        self._scalars = library.empty(like, self._words.shape, "float64")
        self._first_scalar, self._states = library.address(self._scalars), method.states(self._words, case.width)
        self._device.copy(self._first_scalar, self._words.ctypes.data, self._words.nbytes, self.stream)
        diagonal = 0 if kernels.inverse_diagonal is None else self._device.address(kernels.inverse_diagonal)
        self._arrays = (diagonal, self._first_vector, self._first_scalar)
        self._sweep = kernels.serving[0][1].program.with_workspace()
        self._product: Any = None
        self.follow_the_ladder()

    def follow_the_ladder(self) -> None:
        """Call it only while the stream is idle, or before the first launch."""
        if (product := self._kernels.serving[1][1].program) is not self._product:
            self._product, self._products, self._graphs = product, dict[int, Launch | None](), dict[int, Any]()

    def vector(self, place: int, systems: int | slice) -> Any:
        return self._vectors[place, : self._rows, systems]

    def states(self) -> np.ndarray:
        """Waits for the launches so far."""
        bank_bytes = 8 * self._systems * STATE_SIZE
        self._device.copy(
            self._words.ctypes.data, self._first_scalar + self._turn * bank_bytes, bank_bytes, self.stream
        )
        self._device.wait_for(self.stream)
        return self._states[: self._given]

    def run(self, actions: Iterable[Action]) -> None:
        for launch, operands in self._calls(actions):
            launch(self.stream, *operands)

    def replay(self, actions: Sequence[Action], times: int) -> None:
        """From a CUDA graph, unless the product is cuSPARSE's. They never change, and end on their first turn."""
        if not can_chain(self._product_with(0)):
            return self.run([*actions] * times)
        if self._turn not in self._graphs:
            self._graphs[self._turn] = self._device.chain(list(self._calls(actions)), self.stream)
        for _ in range(times):
            self._graphs[self._turn].replay()

    def _calls(self, actions: Iterable[Action]) -> Iterator[Call]:
        """One by one, so that the GPU starts on the first at once."""
        return chain.from_iterable(map(self._calls_of, actions))

    def _calls_of(self, action: Action) -> Iterator[Call]:
        match action:
            case Sweep(stage, index, other):
                yield self._sweep, (*self._arrays, stage, self._turn, index, other, self._capacity)
                self._turn = (self._turn + action.takes_a_turn) % BANKS
            case Multiply(source, target, partner, count):
                x, y, beside = (self._first_vector + each * self._vector_bytes for each in (source, target, partner))
                if count and (fused := self._product_with(count)):
                    sums = self._systems * (BANKS * STATE_SIZE + self._turn * self._capacity * SUM_SIZE)
                    yield fused, (x, y, beside, self._first_scalar + 8 * sums)
                    return
                operands = (x, y, 1.0, 0.0) if self._systems == 1 else (x, 0, y, self._row_bytes, self._row_bytes)
                yield self._product_with(0), operands
                if count:
                    yield from self._calls_of(Sweep(INNER_PRODUCT + count - 1, partner, target))
            case Precondition(source, target, count) if self._task.precondition:
                yield self._precondition, (source, target)
                if count:
                    yield from self._calls_of(Sweep(INNER_PRODUCT + count - 1, source, target))

    def _product_with(self, inner_products: int) -> Any:
        """None if its kernel cannot fuse them."""
        if inner_products not in self._products:
            program = fusing(self._product, inner_products)
            self._products[inner_products] = program.with_workspace() if program else None
        return self._products[inner_products]

    def _precondition(self, stream: int, source: int, target: int) -> None:
        assert self._task.precondition
        for system in np.flatnonzero(self._states["status"][: self._given] <= Status.RESTING).tolist():
            result = self._task.precondition(self._library.contiguous(self.vector(source, system)))
            self._library.assign(self.vector(target, system), result)
