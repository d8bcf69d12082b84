"""Numbers that stand for matrices, since a torch operator takes only tensors and scalars."""

import itertools
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

_numbers = itertools.count(2)  # torch.compile treats 0 and 1 as special
_matrices = WeakValueDictionary[int, Any]()


class Handle(NamedTuple):
    key: int
    rows: int
    nnz: int


def new_handle(matrix: Any) -> Handle:
    _matrices[key := next(_numbers)] = matrix
    return Handle(key, matrix.shape[0], matrix.nnz)


def find(key: int) -> Any:
    if (matrix := _matrices.get(key)) is None:
        raise RuntimeError("the SparseMatrix is gone: under torch.compile, keep it until the backward pass has run")
    return matrix
