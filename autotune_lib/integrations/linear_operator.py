"""A matrix, and sums and products of such, as the solvers of SciPy and CuPy take them."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial, reduce
from numbers import Integral
from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator

from autotune_lib.matrix.dtypes import converted


def _is_on_gpu(x: Any) -> bool:
    return hasattr(x, "__cuda_array_interface__")


def _is_scalar(x: Any) -> bool:
    return np.isscalar(x) or (_is_on_gpu(x) and x.ndim == 0)


def _is_operator(x: Any) -> bool:
    """Whether `x` is a linear operator of SciPy or CuPy."""
    return hasattr(x, "matvec") and hasattr(x, "H")


class MatrixOperator(LinearOperator):
    """A SciPy operator that keeps CuPy arrays on the GPU.

    It overrides SciPy's methods, because those, and the sums and products that they make, copy arrays to the host.
    """

    def __init__(
        self, shape: tuple[int, int], dtype: Any, apply: Callable[[Any], Any], transposed: Callable[[], Any]
    ) -> None:
        """`apply` takes a vector or a matrix, from NumPy or CuPy."""
        super().__init__(dtype, shape)
        self._apply, self._transposed = apply, transposed

    def _matmat(self, x: Any) -> Any:
        with x.device if _is_on_gpu(x) else nullcontext():
            return self._apply(x if _is_on_gpu(x) else np.asarray(x))

    _matvec = _matmat

    def _transpose(self) -> Any:
        return self._transposed()

    def _adjoint(self) -> Any:
        transposed = self._transposed()
        if self.dtype.kind != "c":
            return transposed
        return MatrixOperator(
            transposed.shape, self.dtype, lambda x: (transposed @ x.conj()).conj(), lambda: self._conjugate
        )

    @property
    def _conjugate(self) -> "MatrixOperator":
        return MatrixOperator(self.shape, self.dtype, lambda x: (self @ x.conj()).conj(), self._adjoint)

    def matvec(self, x: Any) -> Any:
        return self._matmat(x) if _is_on_gpu(x) else super().matvec(x)

    def matmat(self, x: Any) -> Any:
        return self._matmat(x) if _is_on_gpu(x) else super().matmat(x)

    def rmatvec(self, x: Any) -> Any:
        return self._adjoint().matvec(x)

    def rmatmat(self, x: Any) -> Any:
        return self._adjoint().matmat(x)

    def dot(self, x: Any) -> Any:
        if _is_scalar(x):
            return _scaled(self, x.item() if hasattr(x, "item") else x)
        if _is_operator(x):
            return _product(self, x)
        return self._matmat(x) if _is_on_gpu(x) else super().dot(x)

    __mul__ = dot

    def __rmul__(self, x: Any) -> Any:
        if _is_operator(x):
            return _product(x, self)
        if _is_on_gpu(x) and x.ndim:
            return (self.T @ x.T).T
        return self.dot(x) if _is_scalar(x) else super().__rmul__(x)

    def __matmul__(self, x: Any) -> Any:
        return self.dot(_no_scalar(x))

    def __rmatmul__(self, x: Any) -> Any:
        return self.__rmul__(_no_scalar(x))

    def __truediv__(self, x: Any) -> Any:
        return self.dot(1 / x) if _is_scalar(x) else NotImplemented

    def __neg__(self) -> "MatrixOperator":
        return _scaled(self, -1)

    def __add__(self, x: Any) -> Any:
        if not _is_operator(x):
            return NotImplemented
        if x.shape != self.shape:
            raise ValueError(f"operators of shapes {self.shape} and {x.shape} cannot be added")
        return MatrixOperator(
            self.shape, np.result_type(self.dtype, x.dtype), lambda v: self @ v + x @ v, lambda: self.T + x.T
        )

    __radd__ = __add__

    def __sub__(self, x: Any) -> Any:
        return self + -x if _is_operator(x) else NotImplemented

    def __rsub__(self, x: Any) -> Any:
        return -self + x if _is_operator(x) else NotImplemented

    def __pow__(self, power: Any) -> "MatrixOperator":
        if not isinstance(power, Integral) or int(power) < 0 or self.shape[0] != self.shape[1]:
            raise ValueError("only a square operator has powers, and those are whole numbers from 0")

        def apply(x: Any) -> Any:
            return reduce(lambda v, _: self @ v, range(int(power)), x.copy())

        return MatrixOperator(self.shape, self.dtype, apply, lambda: self.T**power)


def _no_scalar(x: Any) -> Any:
    if _is_scalar(x):
        raise ValueError("@ takes no scalar: use *")
    return x


def _scaled(operator: MatrixOperator, factor: complex) -> MatrixOperator:
    dtype = np.result_type(operator.dtype, factor)
    return MatrixOperator(operator.shape, dtype, lambda x: factor * (operator @ x), lambda: _scaled(operator.T, factor))


def _product(left: Any, right: Any) -> MatrixOperator:
    if left.shape[1] != right.shape[0]:
        raise ValueError(f"operators of shapes {left.shape} and {right.shape} cannot be multiplied")
    shape, dtype = (left.shape[0], right.shape[1]), np.result_type(left.dtype, right.dtype)
    return MatrixOperator(shape, dtype, lambda x: left @ (right @ x), lambda: _product(right.T, left.T))


def product(matrix: Any, dtype: np.dtype[Any], x: Any) -> Any:
    """Returns matrix @ x for a real or complex x, in at least the precision of `dtype`."""
    x = np.asarray(x) if isinstance(x, np.matrix) else x
    if x.dtype.kind == "c":
        return product(matrix, dtype, x.real) + 1j * product(matrix, dtype, x.imag)
    if x.dtype != (wanted := np.result_type(dtype, x.dtype)):
        x = converted(x, wanted.name)
    return (matrix @ x[:, 0])[:, None] if x.ndim == 2 and x.shape[1] == 1 else matrix @ x


def of_matrix(matrix: Any, dtype: np.dtype[Any]) -> MatrixOperator:
    return MatrixOperator(matrix.shape, dtype, partial(product, matrix, dtype), lambda: of_matrix(matrix.T, dtype))
