"""Sums, multiples and products of matrices, and the operators that other libraries bring.

An operator that is made only of ours has steps, which a solve runs inside its own program. Any other is called from the
host.
"""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cached_property
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from autotune_lib.api.conversion import detached
from autotune_lib.api.sparse_matrix import SparseMatrix
from autotune_lib.gpu.arrays import HOST, copied_like, is_tensor, known_library, library_of, to_numpy
from autotune_lib.matrix.dtypes import converted
from autotune_lib.solvers.steps import Addends, Product, Step, Vector

_needs_gradients = ContextVar("autotune_needs_gradients", default=False)


def refuse_lost_gradient(requires_grad: bool) -> None:
    """Call it where something that torch may learn is applied to another library's array."""
    if requires_grad and _needs_gradients.get():
        raise TypeError(
            "an operator of SciPy's holds values that require a gradient, which it would lose: "
            "put our matrix on the left of the sum or product, or detach the values"
        )


class Place(NamedTuple):
    """Where steps are to run."""

    gpu: int  # or HOST
    may_round: bool = False  # whether float32 will do inside a preconditioner


class Operator:
    shape: tuple[int, int]
    dtype: np.dtype[Any]
    has_steps = True

    def __matmul__(self, x: Any) -> Any:
        """`x` is a vector or a matrix. With torch tensors the result has its gradients."""
        raise NotImplementedError

    @property
    def T(self) -> "Operator":
        raise NotImplementedError

    def _constant(self) -> "Operator":
        """The same with a snapshot of all that torch may learn."""
        return self

    def matrices(self) -> list[SparseMatrix]:
        return []

    def steps(self, place: Place, source: Vector, target: Vector, factor: float, addends: Addends) -> list[Step]:
        """The steps of target = factor * (self @ source) + the addends, of which there is at most one."""
        raise NotImplementedError


def product(matrix: SparseMatrix, dtype: np.dtype[Any], x: Any) -> Any:
    """Returns matrix @ x for a real or complex x, in at least the precision of `dtype`."""
    if is_tensor(x) or not hasattr(x, "astype"):
        return matrix @ x
    x = np.asarray(x) if isinstance(x, np.matrix) else x
    if x.dtype.kind == "c":
        return product(matrix, dtype, x.real) + 1j * product(matrix, dtype, x.imag)
    if x.dtype != (wanted := np.result_type(dtype, x.dtype)):
        x = converted(x, wanted.name)
    return (matrix @ x[:, 0])[:, None] if x.ndim == 2 and x.shape[1] == 1 else matrix @ x


class OfMatrix(Operator):
    def __init__(self, matrix: SparseMatrix, dtype: Any = None) -> None:
        """A matrix of ones is exact in float32, so by default it leaves the dtype to the others."""
        self.matrix, self.shape = matrix, matrix.shape
        usual = matrix.dtype if matrix._learned is not None else matrix._value_dtype("float32")
        self.dtype = np.dtype(usual if dtype is None else dtype)

    def __matmul__(self, x: Any) -> Any:
        return product(self.matrix, self.dtype, x)

    @property
    def T(self) -> Operator:
        return OfMatrix(self.matrix.T, self.dtype)

    def _constant(self) -> Operator:
        return OfMatrix(self.matrix._constant(), self.dtype)

    def matrices(self) -> list[SparseMatrix]:
        return [self.matrix]

    def steps(self, place: Place, source: Vector, target: Vector, factor: float, addends: Addends) -> list[Step]:
        return [Product(self.matrix._constant()._state, source, target, factor, addends)]


class Multiple(Operator):
    def __init__(self, factor: Any, inner: Operator) -> None:
        """`factor` is a number, or a torch tensor of one."""
        self._factor = factor.reshape(()) if is_tensor(factor) else _number(factor)
        self._inner, self.shape = inner, inner.shape
        self.dtype = np.result_type(inner.dtype, _number(factor))
        self.has_steps = inner.has_steps and self.dtype.kind != "c"

    def __matmul__(self, x: Any) -> Any:
        if not is_tensor(x):
            refuse_lost_gradient(getattr(self._factor, "requires_grad", False))
        return (self._factor if is_tensor(x) else _number(self._factor)) * (self._inner @ x)

    @property
    def T(self) -> Operator:
        return Multiple(self._factor, self._inner.T)

    def _constant(self) -> Operator:
        return Multiple(_number(self._factor), self._inner._constant())

    def matrices(self) -> list[SparseMatrix]:
        return self._inner.matrices()

    def steps(self, place: Place, source: Vector, target: Vector, factor: float, addends: Addends) -> list[Step]:
        return self._inner.steps(place, source, target, factor * _number(self._factor), addends)


def _number(factor: Any) -> Any:
    return factor.item() if hasattr(factor, "item") else factor


@dataclass(eq=False)
class _Pair(Operator):
    left: Operator
    right: Operator

    def __post_init__(self) -> None:
        self.shape = self.left.shape[0], self.right.shape[1]
        self.dtype = np.result_type(self.left.dtype, self.right.dtype)
        self.has_steps = self.left.has_steps and self.right.has_steps

    def _constant(self) -> Operator:
        return replace(self, left=self.left._constant(), right=self.right._constant())

    def matrices(self) -> list[SparseMatrix]:
        return self.left.matrices() + self.right.matrices()


class Sum(_Pair):
    def __post_init__(self) -> None:
        if self.left.shape != self.right.shape:
            raise ValueError(f"operators of shapes {self.left.shape} and {self.right.shape} cannot be added")
        super().__post_init__()

    def __matmul__(self, x: Any) -> Any:
        return self.left @ x + self.right @ x

    @property
    def T(self) -> Operator:
        return Sum(self.left.T, self.right.T)

    def steps(self, place: Place, source: Vector, target: Vector, factor: float, addends: Addends) -> list[Step]:
        first = self.left.steps(place, source, part := Vector(target.rows, target.dtype), factor, addends)
        return first + self.right.steps(place, source, target, factor, ((1, part),))


class Composition(_Pair):
    def __post_init__(self) -> None:
        if self.left.shape[1] != self.right.shape[0]:
            raise ValueError(f"operators of shapes {self.left.shape} and {self.right.shape} cannot be multiplied")
        super().__post_init__()

    def __matmul__(self, x: Any) -> Any:
        return self.left @ (self.right @ x)

    @property
    def T(self) -> Operator:
        return Composition(self.right.T, self.left.T)

    def steps(self, place: Place, source: Vector, target: Vector, factor: float, addends: Addends) -> list[Step]:
        first = self.right.steps(place, source, middle := Vector(self.right.shape[0], source.dtype), 1, ())
        return first + self.left.steps(place, middle, target, factor, addends)


def identity(rows: int) -> Operator:
    return OfMatrix(SparseMatrix.from_edges(np.arange(rows), np.arange(rows), shape=(rows, rows)))


def by_columns(function: Callable[[Any], Any], x: Any, rows: int) -> Any:
    """Applies a function of one vector to a vector, or to each column of a matrix."""
    if x.ndim == 1:
        return function(x)
    library = library_of(x, "x")
    result = library.empty(x, (rows, count := library.view(detached(x)).shape[1]))
    for place in range(count):  # each is copied at once, since the function may reuse its array
        column = function(x[:, place])
        result = result if place else library.empty(column, (rows, count))
        library.assign(result[:, place], column)
    return result


class NoTranspose(TypeError):
    pass


class Foreign(Operator):
    """A dense array, a function of one vector, or anything with `matvec`. One that needs NumPy arrays gets copies."""

    has_steps = False

    def __init__(self, given: Any, shape: tuple[int, int], name: str) -> None:
        self._given, self.shape, self._name = given, (shape[0], shape[-1]), name
        self._function = (
            given.__matmul__ if known_library(given) or is_sparse(given) else getattr(given, "matvec", given)
        )
        if not callable(self._function):
            found = repr(given) if isinstance(given, str) else f"a {type(given).__name__}"
            names = '"jacobi", "amg", "auto", ' if name == "M" else ""
            raise ValueError(f"{name} is {found}: pass {names}a matrix, an operator or a function")
        dtype = getattr(given, "dtype", None)
        self.dtype = np.dtype(
            "float32" if dtype is None else str(dtype).removeprefix("torch.").replace("bfloat", "float")
        )
        is_scipys = any(each.__module__.startswith("scipy.") for each in type(given).__mro__)
        self._needs_numpy = isinstance(given, np.ndarray) or is_scipys

    def __matmul__(self, x: Any) -> Any:
        return by_columns(self._of_vector, x, self.shape[0])

    def _of_vector(self, x: Any) -> Any:
        result = self._called(x)
        library, own, rows = library_of(result, f"{self._name}'s result"), library_of(x, "x"), self.shape[0]
        if tuple(shape := library.view(detached(result)).shape) not in ((rows,), (rows, 1), (1, rows)):
            raise ValueError(f"{self._name}'s result has shape {tuple(shape)}: it must have {rows} numbers")
        if isinstance(result, np.ndarray):
            result = np.asarray(result).ravel()
            return result if library is own else copied_like(result, detached(x))
        return result if len(shape) == 1 else result[:, 0] if shape[1] == 1 else result[0]

    def _called(self, x: Any) -> Any:
        if self._needs_numpy:
            return self._in_numpy(x)
        try:
            return self._function(x)
        except TypeError as error:  # which is how a GPU's array refuses to become NumPy's
            if library_of(x, "x").view(detached(x)).device == HOST:
                raise
            try:
                result = self._in_numpy(x)
            except Exception:
                raise error from None
        self._needs_numpy = True
        return result

    def _in_numpy(self, x: Any) -> Any:
        token = _needs_gradients.set(is_tensor(x) and import_module("torch").is_grad_enabled())
        try:
            return self._function(to_numpy(detached(x)))
        finally:
            _needs_gradients.reset(token)

    @cached_property
    def T(self) -> Operator:  # type: ignore[override]
        given = self._given
        if (transposed := given.T if hasattr(given, "T") else getattr(given, "rmatvec", None)) is None:
            raise NoTranspose(f"{self._name} has neither T nor rmatvec")
        return operator_of(transposed, self.shape[::-1], self._name)


def is_sparse(matrix: Any) -> bool:
    return (
        isinstance(matrix, SparseMatrix) or hasattr(matrix, "tocoo") or "sparse" in str(getattr(matrix, "layout", ""))
    )


def operator_of(given: Any, shape: tuple[int, int], name: str) -> Operator:
    """`shape` is for a function, which has none of its own."""
    if isinstance(own := getattr(given, "_operator", given), Operator):
        return own
    if is_sparse(given) and not is_complex(given):
        return OfMatrix(SparseMatrix(given))
    return Foreign(given, getattr(given, "shape", shape), name)


def is_complex(given: Any) -> bool:
    dtype = None if isinstance(given, SparseMatrix) else getattr(given, "dtype", None)
    return dtype.kind == "c" if isinstance(dtype, np.dtype) else "complex" in str(dtype)
