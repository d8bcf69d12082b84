"""The state of a matrix, which its transpose shares, and the lookup that leads from a call to its plan."""

import secrets
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from autotune_lib.api.conversion import convert_entries, has_same_arrays, on_device_of, transposed
from autotune_lib.gpu.arrays import Library, View
from autotune_lib.ops import OPERATIONS
from autotune_lib.programs.grouping import Layout
from autotune_lib.runtime.plan import Plan
from autotune_lib.runtime.planning import plan_for, prepare
from autotune_lib.runtime.state import MatrixState
from autotune_lib.selection.options import Options

_by_key, _public = WeakValueDictionary[int, "StoredMatrix"](), WeakValueDictionary[int, "StoredMatrix"]()
_observers: list[Callable[["StoredMatrix"], None]] = []


class StoredMatrix:
    sizes: Any = None  # for torch.compile: see `integrations.torch.tracing`

    def __init__(
        self, shape: tuple[int, int], nnz: int, build: Callable[[], MatrixState], is_public: bool = True
    ) -> None:
        """`build` runs when the CSR arrays are first needed. Only a public matrix can be an input of torch.compile."""
        self.shape, self.nnz, self._states = shape, nnz, dict[bool, MatrixState]()
        self._build: Callable[[], MatrixState] | None = build
        self.last_plans: dict[Hashable, Plan] = {}  # for each kind of call
        if is_public:
            _public[self.key] = self
            for observer in _observers:
                observer(self)

    @cached_property
    def key(self) -> int:
        """It is random, so that a program traced in another process never finds one of this process's matrices."""
        _by_key[key := 2 + secrets.randbits(61)] = self
        return key

    @property
    def is_built(self) -> bool:
        return False in self._states

    def state(self, is_transposed: bool = False) -> MatrixState:
        """Returns the state for a program that asks for the matrix itself."""
        return self.built_state(is_transposed)

    def built_state(self, is_transposed: bool) -> MatrixState:
        """Builds the CSR arrays on first use. Any thread may do that."""
        build = self._build
        if (known := self._states.get(is_transposed)) is not None:
            return known
        if is_transposed:
            return self._states.setdefault(True, _transpose_of(self.built_state(False)))
        assert build
        state, self._build = self._states.setdefault(False, build()), None
        return state

    def grouped(self) -> Any:
        """Returns the grouped edges that a graph from torch starts with, or None."""

    def run_on_edges(self, matrix: "MatrixRef", op: str, arrays: Sequence[Any], numbers: Any, kind: str) -> Any:
        """Runs a call on the grouped edges. Returns None if the call needs a plan."""


class MatrixRef(NamedTuple):
    """A matrix or its transpose, with the options of a call. A backward pass keeps it, and so gets the same options."""

    stored: StoredMatrix
    is_transposed: bool
    options: Options

    @property
    def T(self) -> "MatrixRef":
        return MatrixRef(self.stored, not self.is_transposed, self.options)

    @property
    def rows(self) -> int:
        return self.stored.shape[self.is_transposed]

    @property
    def cols(self) -> int:
        return self.stored.shape[not self.is_transposed]

    @property
    def state(self) -> MatrixState:
        return self.stored.state(self.is_transposed)

    def prepare(self, op: str, library: Library, views: Sequence[View | None], kind: str) -> None:
        """Builds the matrix, and sets up its kernel for inputs like `views`. Any thread may call this."""
        prepare(self.stored.built_state(self.is_transposed), op, library, views, kind, self.options)

    def run(self, op: str, arrays: Sequence[Any], numbers: Sequence[Any] = (), kind: str = "sum") -> Any:
        """Takes all the operation's arrays in their order, with None for an absent one or an output to allocate.

        `kind` is the reduction or the score. The plan that the key finds is only a guess, which its guards check.
        """
        stored, is_transposed, options = self
        key = (op, kind, is_transposed, options, getattr(arrays[0], "shape", None), getattr(arrays[0], "dtype", None))
        if (plan := stored.last_plans.get(key)) and (results := plan._launch_if_known(arrays, numbers)) is not None:
            return results
        if (results := stored.run_on_edges(self, op, arrays, numbers, kind)) is not None:
            return results
        inputs = arrays[: len(arrays) - len(OPERATIONS[op].written)]
        plan = stored.last_plans[key] = plan_for(stored.built_state(is_transposed), op, inputs, kind, options)
        return plan._launch(arrays, numbers)


def _transpose_of(state: MatrixState) -> MatrixState:
    matrix, transpose = state.matrix, transposed(state.matrix)
    if has_same_arrays(matrix, transpose):
        return MatrixState(replace(matrix, order=transpose.order), twin=state)
    return MatrixState(transpose)


def state_of_grouped(layout: Layout, memory: Any) -> MatrixState:
    """Builds the matrix of the grouped edges in `memory`, once its library's current stream has filled that."""
    with on_device_of(memory) as (words,):
        return MatrixState(convert_entries(*layout.entries_in(words), layout.shape))


def find(key: int) -> StoredMatrix:
    if (matrix := _by_key.get(key)) is None:
        raise RuntimeError(
            "this program's SparseMatrix is gone. One from torch.export, torch.jit.trace or make_fx only refers to its "
            "matrix, so it runs only in the process that traced it, and while that matrix is kept"
        )
    return matrix


def observe(observer: Callable[[StoredMatrix], None]) -> None:
    """Calls `observer` for each public matrix that exists, and for each later one."""
    _observers.append(observer)
    for reference in _public.valuerefs():
        if (matrix := reference()) is not None:
            observer(matrix)
