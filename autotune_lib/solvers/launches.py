"""A solve's vectors and scalars, and the launches that a method's actions stand for."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np

from autotune_lib.gpu.arrays import Library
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
from autotune_lib.programs.loop import Batch, Loop
from autotune_lib.programs.program import Call, replayable
from autotune_lib.solvers.kernels import SolveKernels
from autotune_lib.solvers.operator_launches import OperatorKernels, OperatorLaunches
from autotune_lib.solvers.served import Forms

_AT_FIRST = {"status": Status.RESTING, **dict.fromkeys(("best", "least", "least_m", "lowest", "saved"), math.inf)}


class SolveLaunches:
    """Holds a solve's vectors and scalars, and launches a method's actions on them.

    The arrays are from the caller's library, and the launches have their own workspaces and run on the caller's stream.
    So this object must not be dropped before that stream has been waited for. Use it with the device current.
    """

    def __init__(self, kernels: SolveKernels, library: Library, like: Any, rows: int, given: int) -> None:
        """`given` is the number of systems in use, which may be fewer than the kernels' width."""
        self._kernels, self._library, self._rows, task = kernels, library, rows, kernels.task
        self._device, case, method = kernels.device, kernels.case, task.method
        self._systems, self._capacity = case.width, method.capacity(task.recipe)
        shape = method.vector_shape(rows, case.width, task.recipe)
        self._vectors = library.lasting(like, shape, case.dtype)
        self._first_vector = library.address(self._vectors)
        self._vector_bytes = shape[1] * case.width * BYTES[case.dtype]
        limits = {name: getattr(task, name) for name in ("most_steps", "leeway", "rtol", "atol", "shift")}
        self._first_words = method.new_scalars(case.width, task.recipe, **_AT_FIRST, **limits)
        self._scalars = library.lasting(like, self._first_words.shape, "float64")
        self._words = np.empty(case.width * STATE_SIZE)
        self._first_scalar, self.loop = library.address(self._scalars), Loop(self._device, self._words)
        self.last_read = method.states(self._words, case.width)[:given]  # each system's state
        diagonal = kernels.operators.inverse_diagonal
        self._arrays = 0 if diagonal is None else self._device.address(diagonal), self._first_vector, self._first_scalar
        self._sweeps: Forms | None = None
        self._operators: list[Any] = [
            None if isinstance(each, OperatorKernels) else each for each in kernels.operators[:2]
        ]

    def begin(self, stream: int) -> None:
        """Resets the scalars for a new solve on this stream. Any earlier solve must have ended."""
        self.stream, self._turn, first = stream, 0, self._first_words
        self._words[:] = first[: len(self._words)]
        self._device.copy(self._first_scalar, first.ctypes.data, first.nbytes, stream)
        self.follow_the_ladder(is_beginning=True)

    def follow_the_ladder(self, is_beginning: bool = False) -> None:
        """Switches to the kernels that the ladders now serve. Whatever is still queued must be in a `Batch`."""
        sweeps, operators = self._kernels.sweeps.forms(), list(self._operators)
        for place, each in enumerate(self._kernels.operators[:2]):
            if isinstance(each, OperatorKernels) and (is_beginning or not each.is_long):
                operators[place] = each.launches(operators[place])
        if sweeps is not self._sweeps or operators != self._operators:
            assert sweeps[0]
            self._sweeps, self._sweep, self._operators = sweeps, sweeps[0].with_workspace(), operators
            self._graphs: dict[int, Callable[[int], None]] = {}
            self._applications: dict[tuple[int, ...], list[Call]] = {}

    def release(self) -> None:
        """Hands the operators' workspaces on to later solves. This one must have ended, and does not run again."""
        for kernels, launches in zip(self._kernels.operators, self._operators, strict=False):
            if isinstance(kernels, OperatorKernels):
                kernels.release(launches)

    def vector(self, place: int, systems: int | slice) -> Any:
        return self._vectors[place, : self._rows, systems]

    def batch(self) -> Batch:
        """Describes the launches since the last batch."""
        return Batch(self._first_scalar + self._turn * self._words.nbytes, (self._sweep, self._operators, self._graphs))

    def states(self) -> np.ndarray:
        """Waits for the launches so far, and returns each system's state."""
        self.loop.read(self.stream, self.batch())
        return self.last_read

    def run(self, actions: Iterable[Action]) -> None:
        for launch, operands in self._calls(actions):
            launch(self.stream, *operands)

    def replay(self, actions: Sequence[Action], times: int) -> None:
        """Runs the actions `times` times, from a CUDA graph if each of their launches is one kernel.

        The graph is cached, so every call must pass the same actions, and they must end on the bank where they began.
        """
        if self._turn not in self._graphs:
            self._graphs[self._turn] = replayable(self._device, list(self._calls(actions)))
        for _ in range(times):
            self._graphs[self._turn](self.stream)

    def _calls(self, actions: Iterable[Action]) -> Iterator[Call]:
        """Yields the launches lazily, so that the GPU starts on the first at once."""
        return chain.from_iterable(map(self._calls_of, actions))

    def _calls_of(self, action: Action) -> Iterator[Call]:
        match action:
            case Sweep(stage, index, other):
                yield self._sweep, (*self._arrays, stage, self._turn, index, other, self._capacity)
                self._turn = (self._turn + action.takes_a_turn) % BANKS
            case Multiply(source, target, partner, count):
                yield from self._applied(0, source, target, partner, count)
            case Precondition(source, target, count) if self._operators[1]:
                yield from self._applied(1, source, target, source, count)

    def _applied(self, place: int, source: int, target: int, partner: int, count: int) -> list[Call]:
        """The launches of A or of M, and of the inner products that follow."""
        if calls := self._applications.get(key := (place, source, target, partner, count, self._turn)):
            return calls
        sweep = [*self._calls_of(Sweep(INNER_PRODUCT + count - 1, partner, target))] if count else []
        if not isinstance(operator := self._operators[place], OperatorLaunches):
            return [(self._call, (operator, source, target)), *sweep]
        x, y, beside = (self._first_vector + each * self._vector_bytes for each in (source, target, partner))
        sums = self._systems * (BANKS * STATE_SIZE + self._turn * self._capacity * SUM_SIZE)
        fused = count and operator.with_inner_products(x, y, beside, self._first_scalar + 8 * sums, count)
        return self._applications.setdefault(key, fused or operator.calls(x, y) + sweep)

    def _call(self, stream: int, function: Callable[[Any], Any], source: int, target: int) -> None:
        for system in np.flatnonzero(self.last_read["status"] <= Status.RESTING).tolist():
            result = function(self._library.contiguous(self.vector(source, system)))
            self._library.assign(self.vector(target, system), result)
