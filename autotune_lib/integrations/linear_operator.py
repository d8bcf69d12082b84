"""Our operators, as the solvers of SciPy and CuPy take them."""

from contextlib import nullcontext
from functools import reduce
from numbers import Integral
from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator

from autotune_lib.api.conversion import detached
from autotune_lib.api.operators import (
    Composition,
    Multiple,
    OfMatrix,
    Operator,
    Sum,
    identity,
    is_sparse,
    operator_of,
    product,
)
from autotune_lib.api.preconditioners import VCycle, assembled, described, has_same_structure
from autotune_lib.api.solve_arguments import system_of
from autotune_lib.api.sparse_matrix import SparseMatrix
from autotune_lib.gpu.arrays import is_tensor, known_library

__all__ = ["MatrixOperator", "Multigrid", "of_matrix", "product"]


def _is_others_array(x: Any) -> bool:
    """Whether it is an array that SciPy would copy to NumPy."""
    return known_library(x) is not None and not isinstance(x, np.ndarray)


def _is_scalar(x: Any) -> bool:
    return np.isscalar(x) or (known_library(x) is not None and x.ndim == 0)


def _is_operator(x: Any) -> bool:
    """Whether `x` is a sparse matrix, or a linear operator of SciPy or CuPy."""
    return is_sparse(x) or (hasattr(x, "matvec") and hasattr(x, "H"))


def _of(x: Any) -> Operator:
    return operator_of(x, x.shape, "an operator")


class _Conjugate(Operator):
    has_steps = False

    def __init__(self, inner: Operator) -> None:
        self._inner, self.shape, self.dtype = inner, inner.shape, inner.dtype

    def __matmul__(self, x: Any) -> Any:
        return (self._inner @ x.conj()).conj()

    @property
    def T(self) -> Operator:
        return _Conjugate(self._inner.T)


class MatrixOperator(LinearOperator):
    """A SciPy operator that keeps CuPy arrays and torch tensors where they are.

    It overrides SciPy's methods, because those, and the sums and products that they make, copy arrays to the host.
    """

    def __init__(self, operator: Operator) -> None:
        super().__init__(operator.dtype, operator.shape)
        self._operator = operator

    def _matmat(self, x: Any) -> Any:
        with x.device if hasattr(x, "data") and hasattr(x.data, "ptr") else nullcontext():
            return self._operator @ (x if _is_others_array(x) else np.asarray(x))

    _matvec = _matmat

    def _transpose(self) -> Any:
        return MatrixOperator(self._operator.T)

    def _adjoint(self) -> Any:
        return MatrixOperator(_Conjugate(self._operator.T)) if self.dtype.kind == "c" else self._transpose()

    def matvec(self, x: Any) -> Any:
        return self._matmat(x) if _is_others_array(x) else super().matvec(x)

    def matmat(self, x: Any) -> Any:
        return self._matmat(x) if _is_others_array(x) else super().matmat(x)

    def rmatvec(self, x: Any) -> Any:
        return self._adjoint().matvec(x)

    def rmatmat(self, x: Any) -> Any:
        return self._adjoint().matmat(x)

    def multiple(self, factor: Any) -> Any:
        is_number = _is_scalar(factor) or (is_tensor(factor) and factor.shape == (1,))
        return MatrixOperator(Multiple(factor, self._operator)) if is_number else NotImplemented

    def dot(self, x: Any) -> Any:
        if _is_scalar(x):
            return self.multiple(x)
        if _is_operator(x):
            return MatrixOperator(Composition(self._operator, _of(x)))
        return self._matmat(x) if _is_others_array(x) else super().dot(x)

    __mul__ = dot

    def __rmul__(self, x: Any) -> Any:
        if _is_operator(x):
            return MatrixOperator(Composition(_of(x), self._operator))
        if _is_others_array(x) and x.ndim:
            return (self.T @ x.T).T if x.ndim > 1 else self.T @ x
        return self.multiple(x) if _is_scalar(x) else super().__rmul__(x)

    def __matmul__(self, x: Any) -> Any:
        return self.dot(_no_scalar(x))

    def __rmatmul__(self, x: Any) -> Any:
        return self.__rmul__(_no_scalar(x))

    def __truediv__(self, x: Any) -> Any:
        return self.multiple(1 / x) if _is_scalar(x) else NotImplemented

    def __neg__(self) -> Any:
        return self.multiple(-1)

    def __add__(self, x: Any) -> Any:
        if isinstance(x, int) and not x:  # where Python's `sum` starts
            return self
        return MatrixOperator(Sum(self._operator, _of(x))) if _is_operator(x) else NotImplemented

    __radd__ = __add__

    def __sub__(self, x: Any) -> Any:
        return MatrixOperator(Sum(self._operator, Multiple(-1, _of(x)))) if _is_operator(x) else NotImplemented

    def __rsub__(self, x: Any) -> Any:
        return (-self).__add__(x)

    def __pow__(self, power: Any) -> "MatrixOperator":
        if not isinstance(power, Integral) or int(power) < 0 or self.shape[0] != self.shape[1]:
            raise ValueError("only a square operator has powers, and those are whole numbers from 0")
        if int(power) < 2:
            return self if power else MatrixOperator(identity(self.shape[0]))
        root = (self ** (int(power) // 2))._operator
        return MatrixOperator(reduce(Composition, [root, root, *[self._operator] * (int(power) % 2)]))


class Multigrid(MatrixOperator):
    """What `at.linalg.multigrid` returns."""

    _operator: VCycle

    def with_values(self, new: Any) -> "Multigrid":
        """The same aggregates for a matrix with the same entries and other values, or for an array of those values."""
        cycle = self._operator
        new = system_of(new, M="amg") if known_library(new) and new.ndim == 2 and not is_sparse(new) else new
        if not _is_operator(new):
            matrix = cycle.first_matrix.with_values(detached(new))
        elif not has_same_structure(cycle.matrix, matrix := assembled(_of(new), cycle.home)):
            raise ValueError(
                "the matrix has other entries than the one that the levels were built for: call multigrid again"
            )
        return Multigrid(cycle.with_values(matrix))

    def __repr__(self) -> str:
        return f"<Multigrid {self.shape[0]} x {self.shape[1]}>"

    def __str__(self) -> str:
        return "\n".join([repr(self), *described(self._operator.cycle(self._operator.home).hierarchy.levels)])


def _no_scalar(x: Any) -> Any:
    if _is_scalar(x):
        raise ValueError("@ takes no scalar: use *")
    return x


def of_matrix(matrix: SparseMatrix, dtype: np.dtype[Any] | None) -> MatrixOperator:
    return MatrixOperator(OfMatrix(matrix, dtype))
