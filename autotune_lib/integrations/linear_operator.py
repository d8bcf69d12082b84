"""A matrix as the solvers of SciPy and CuPy take it."""

from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator


def _is_on_gpu(x: Any) -> bool:
    return hasattr(x, "__cuda_array_interface__")


class Operator(LinearOperator):
    """SciPy's operator, whose own methods would copy a CuPy array to the host. CuPy needs only `matvec` and `@`."""

    def __init__(self, matrix: Any, dtype: np.dtype[Any]) -> None:
        super().__init__(dtype, matrix.shape)
        self._matrix = matrix

    def _matmat(self, x: Any) -> Any:
        if x.dtype.kind == "c":
            return self._matmat(x.real) + 1j * self._matmat(x.imag)
        x = x if _is_on_gpu(x) else np.asarray(x)
        x = x.astype(np.result_type(self.dtype, x.dtype), copy=False)
        return (self._matrix @ x[:, 0])[:, None] if x.shape[1:] == (1,) else self._matrix @ x

    _matvec = _matmat

    def _adjoint(self) -> "Operator":
        return Operator(self._matrix.T, self.dtype)

    _transpose = _adjoint

    def matvec(self, x: Any) -> Any:
        return self._matmat(x) if _is_on_gpu(x) else super().matvec(x)

    def matmat(self, x: Any) -> Any:
        return self._matmat(x) if _is_on_gpu(x) else super().matmat(x)

    def dot(self, x: Any) -> Any:
        return self._matmat(x) if _is_on_gpu(x) else super().dot(x)

    def __matmul__(self, x: Any) -> Any:
        return self._matmat(x) if _is_on_gpu(x) else super().__matmul__(x)

    def rmatvec(self, x: Any) -> Any:
        return self._adjoint().matvec(x)

    def rmatmat(self, x: Any) -> Any:
        return self._adjoint().matmat(x)
