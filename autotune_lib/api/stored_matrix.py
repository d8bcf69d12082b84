"""What a matrix shares with its transpose and with torch's operators, which know it only by a number."""

import secrets
from collections.abc import Callable
from typing import Any
from weakref import WeakValueDictionary

from autotune_lib.api.conversion import convert_entries, transposed
from autotune_lib.runtime.planner import Planner

_by_key = WeakValueDictionary[int, "StoredMatrix"]()
_observers: list[Callable[["StoredMatrix"], None]] = []


class StoredMatrix:
    sizes: Any = None  # for torch.compile: see `integrations.torch.tracing`

    def __init__(self, planner: Planner | None = None, edges: Any = None) -> None:
        """A graph from torch starts with only its `edges`, which last until a planner has taken over their calls."""
        self.edges, self._planners = edges, {} if planner is None else {False: planner}
        source = edges if planner is None else planner.matrix
        self.shape: tuple[int, int] = source.shape
        self.nnz: int = source.nnz
        # At random, so that a program which another process has traced never finds a matrix of this one.
        self.key = 2 + secrets.randbits(61)
        _by_key[self.key] = self
        for observer in _observers:
            observer(self)

    def planner(self, is_transposed: bool = False) -> Planner:
        edges = self.edges
        if (known := self._planners.get(is_transposed)) is not None:
            return known
        if is_transposed:
            return self._planners.setdefault(True, Planner(transposed(self.planner().matrix)))
        self._planners.setdefault(
            False, Planner(convert_entries(edges.ids[0], edges.ids[1], edges.values, edges.shape))
        )
        self.edges = edges if edges.uses else None
        return self._planners[False]

    def on_edges(self, *call: Any) -> Any:
        """What `Edges.run` gives."""
        if (edges := self.edges) is None:
            return None
        if (found := edges.run(*call, bool(self._planners))) is None and self._planners and not edges.uses:
            self.edges = None
        return found


def find(key: int) -> StoredMatrix:
    if (matrix := _by_key.get(key)) is None:
        raise RuntimeError(
            "this program's SparseMatrix is gone. One from torch.export, torch.jit.trace or make_fx only refers to its "
            "matrix, so it runs only in the process that traced it, and while that matrix is kept"
        )
    return matrix


def observe(observer: Callable[[StoredMatrix], None]) -> None:
    """Calls it for each matrix that exists, and for each later one."""
    _observers.append(observer)
    for reference in _by_key.valuerefs():
        if (matrix := reference()) is not None:
            observer(matrix)
