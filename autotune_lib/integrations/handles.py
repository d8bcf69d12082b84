"""Numbers that stand for matrices, since a torch operator takes only tensors and scalars."""

import itertools
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

_numbers = itertools.count(2)  # torch.compile treats 0 and 1 as special
_matrices = WeakValueDictionary[int, Any]()


class Handle(NamedTuple):
    key: int
    rows: int
    cols: int
    nnz: int


def new_handle(matrix: Any, shape: tuple[int, int], nnz: int) -> Handle:
    _matrices[key := next(_numbers)] = matrix
    return Handle(key, *shape, nnz)


def find(key: int) -> Any:
    if (matrix := _matrices.get(key)) is None:
        raise RuntimeError("the SparseMatrix is gone: under torch.compile, keep it until the backward pass has run")
    return matrix
