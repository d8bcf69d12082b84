"""The state of a matrix, which its transpose shares, and the lookup that leads from a call to its plan."""

import secrets
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from autotune_lib.api.conversion import convert_entries, transposed
from autotune_lib.ops import OPERATIONS
from autotune_lib.runtime.plan import Plan
from autotune_lib.runtime.planner import Planner
from autotune_lib.selection.options import Options

_by_key = WeakValueDictionary[int, "StoredMatrix"]()
_observers: list[Callable[["StoredMatrix"], None]] = []


class StoredMatrix:
    sizes: Any = None  # for torch.compile: see `integrations.torch.tracing`

    def __init__(self, planner: Planner | None = None, edges: Any = None) -> None:
        """A graph from torch starts with only its `edges`, which are kept until plans serve all of its calls."""
        self.edges, self._planners = edges, {} if planner is None else {False: planner}
        self.last_plans: dict[Hashable, Plan] = {}  # for each kind of call
        source = edges if planner is None else planner.matrix
        self.shape: tuple[int, int] = source.shape
        self.nnz: int = source.nnz
        # The key is random, so that a program traced in another process never finds one of this process's matrices.
        self.key = 2 + secrets.randbits(61)
        _by_key[self.key] = self
        for observer in _observers:
            observer(self)

    def planner(self, is_transposed: bool = False) -> Planner:
        """Returns the planner, built now if needed. From then on the edges serve only calls that cannot be planned."""
        planner = self.built_planner(is_transposed)
        if (edges := self.edges) is not None:
            edges.is_superseded = True
            self.drop_unused_edges()
        return planner

    def built_planner(self, is_transposed: bool) -> Planner:
        """Builds the CSR arrays on first use. Any thread may do that, while the edges go on serving."""
        edges = self.edges
        if (known := self._planners.get(is_transposed)) is not None:
            return known
        if is_transposed:
            matrix = transposed(self.built_planner(False).matrix)
        else:
            matrix = convert_entries(edges.ids[0], edges.ids[1], edges.values, edges.shape)
        return self._planners.setdefault(is_transposed, Planner(matrix))

    def drop_unused_edges(self) -> None:
        if (edges := self.edges) is not None and False in self._planners and not edges.uses:
            self.edges = None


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
    def planner(self) -> Planner:
        return self.stored.planner(self.is_transposed)

    def run(self, op: str, arrays: Sequence[Any], numbers: Sequence[Any] = (), kind: str = "sum") -> Any:
        """Takes all the operation's arrays in their order, with None for an absent one or an output to allocate.

        `kind` is the reduction or the score. The plan that the key finds is only a guess, which its guards check.
        """
        stored, is_transposed, options = self
        key = (op, kind, is_transposed, options, getattr(arrays[0], "shape", None), getattr(arrays[0], "dtype", None))
        if (plan := stored.last_plans.get(key)) and (results := plan._launch_if_known(arrays, numbers)) is not None:
            return results
        count = len(arrays) - len(OPERATIONS[op].written)
        edges = stored.edges if arrays[count] is None else None
        if edges and (results := edges.run(self, op, arrays[:count], numbers, kind)) is not None:
            return results
        planner = stored.built_planner(is_transposed)
        stored.drop_unused_edges()
        plan = stored.last_plans[key] = planner.plan(op, arrays[:count], kind, options)
        results = plan._launch_if_known(arrays, numbers)
        return plan._check_and_launch(arrays, numbers) if results is None else results


def find(key: int) -> StoredMatrix:
    if (matrix := _by_key.get(key)) is None:
        raise RuntimeError(
            "this program's SparseMatrix is gone. One from torch.export, torch.jit.trace or make_fx only refers to its "
            "matrix, so it runs only in the process that traced it, and while that matrix is kept"
        )
    return matrix


def observe(observer: Callable[[StoredMatrix], None]) -> None:
    """Calls `observer` for each matrix that exists, and for each later one."""
    _observers.append(observer)
    for reference in _by_key.valuerefs():
        if (matrix := reference()) is not None:
            observer(matrix)
