"""The matrix that the public calls take."""

import os
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

from autotune_lib.api import conversion, extensions
from autotune_lib.api.stored_matrix import MatrixRef, StoredMatrix
from autotune_lib.gpu.arrays import HOST, device_of, has_torch, is_tensor, known_library, library_of
from autotune_lib.matrix.csr import Csr, count_each
from autotune_lib.matrix.dtypes import converted
from autotune_lib.matrix.readers import read_matrix
from autotune_lib.ops import OPERATIONS
from autotune_lib.programs.device_matrix import on_host
from autotune_lib.programs.listing import host_entries
from autotune_lib.runtime.state import MatrixState
from autotune_lib.selection.options import current_options


def is_compiling() -> bool:
    """Whether torch.compile is reading this code, which it then does not run."""
    if not has_torch():
        return False
    import torch

    return torch.compiler.is_dynamo_compiling()


class _TorchHook(classmethod):
    """A class method whose lookup is the last moment at which torch.compile can be told how to trace `A @ x`."""

    def __get__(self, *arguments: Any) -> Any:
        if "torch._dynamo.variables.builtin" in sys.modules:
            extensions.load["torch_tracing"]()
        return super().__get__(*arguments)


class SparseMatrix:
    """An immutable, validated copy of a SciPy, CuPy or torch sparse matrix.

    Make it once and reuse it: it remembers its kernels and their storage formats. A torch Parameter and other values
    that require a gradient are not copied. Each call reads them as they then are, and gives them their gradient.

    >>> A = at.SparseMatrix(scipy.sparse.csr_array([[1.0, 2.0], [0.0, 3.0]]))
    >>> A @ np.ones(2)
    array([3., 3.])
    """

    _stored: StoredMatrix
    _is_transposed = False
    _learned: Any = None  # `integrations.torch_values.Learned`, which then stands in for the stored values
    _is_from_torch = False
    _transpose: "SparseMatrix | None" = None
    ndim, __array_ufunc__ = 2, None  # the second makes NumPy and CuPy leave `x @ A` to this class

    def __init__(self, matrix: Any) -> None:
        if not isinstance(matrix, SparseMatrix):
            matrix = _from_torch().from_sparse(matrix) if is_tensor(matrix) else wrap(conversion.convert(matrix))
        self._stored, self._is_transposed = matrix._stored, matrix._is_transposed
        self._learned, self._is_from_torch = matrix._learned, matrix._is_from_torch

    @staticmethod
    def from_edges(rows: Any, cols: Any, values: Any = None, shape: tuple[int, int] | None = None) -> "SparseMatrix":
        """Entry e is values[e], or 1, at (rows[e], cols[e]). All three are [nnz], in any order. Repeats stay separate.

        Without `shape`, each side is one more than its largest index.

        >>> at.SparseMatrix.from_edges([0, 2], [1, 0], shape=(3, 4))
        <SparseMatrix 3 x 4, 2 entries>
        """
        if is_tensor(rows) or is_tensor(cols) or is_tensor(values):
            return _from_torch().from_edges(rows, cols, values, shape)
        return wrap(conversion.convert_entries(rows, cols, values, shape))

    @staticmethod
    def from_edge_index(edge_index: Any, num_nodes: int | tuple[int, int], values: Any = None) -> "SparseMatrix":
        """PyG's edges, from edge_index[0] to edge_index[1]. Rows are targets: `A @ X` sums what flows into a node.

        `edge_index` is [2, nnz], and `num_nodes` may be (sources, targets). Per-entry arrays are in the edges' order.

        >>> at.SparseMatrix.from_edge_index(np.array([[0], [1]]), 2) @ np.array([5.0, 0.0])
        array([0., 5.])
        """
        shape: Any = getattr(edge_index, "shape", ())
        if len(shape) != 2 or shape[0] != 2:
            raise ValueError(f"edge_index has shape {tuple(shape)}: it must be an array of shape (2, edges)")
        sources, targets = num_nodes if isinstance(num_nodes, tuple | list) else (num_nodes, num_nodes)
        if isinstance(edge_index, np.matrix):
            edge_index = np.asarray(edge_index)
        return SparseMatrix.from_edges(edge_index[1], edge_index[0], values, (targets, sources))

    @cached_property
    def _state(self) -> MatrixState:
        return self._stored.state(self._is_transposed)

    def _ref(self) -> MatrixRef:
        return MatrixRef(self._stored, self._is_transposed, current_options())

    def _sizes(self) -> tuple[int, int, int, int]:
        """The stored matrix's key, and the rows, columns and entries of this one."""
        if is_compiling():
            key, rows, cols, nnz = extensions.load["torch_tracing"]().sizes_of(self._stored)
        else:
            key, (rows, cols), nnz = self._stored.key, self._stored.shape, self._stored.nnz
        return (key, cols, rows, nnz) if self._is_transposed else (key, rows, cols, nnz)

    @property
    def shape(self) -> tuple[int, int]:
        """(rows, cols).

        >>> at.SparseMatrix.from_edges([0], [2]).shape
        (1, 3)
        """
        return self._sizes()[1:3]

    @property
    def nnz(self) -> int:
        """The number of entries, with repeats and stored zeros.

        >>> at.SparseMatrix.from_edges([0, 0], [2, 2]).nnz
        2
        """
        return self._sizes()[3]

    @property
    def dtype(self) -> np.dtype[Any]:
        """NumPy's float32 if the values were given in that or a half type and are not all 1, and else float64.

        >>> at.SparseMatrix.from_edges([0], [0], np.array([2], "float32")).dtype
        dtype('float32')
        """
        if self._learned is not None:
            return np.dtype("float64" if self._learned.now().element_size() == 8 else "float32")
        return np.dtype(self._value_dtype("float64"))

    def diagonal(self) -> Any:
        """A new array of the main diagonal, from the same library as those of `to_edges`. Repeats are summed.

        >>> at.SparseMatrix.from_edges([0, 0, 1], [0, 0, 2], [1.0, 2.0, 5.0]).diagonal()
        array([3., 0.])
        """
        rows, cols, values = self.to_edges()
        if is_tensor(values):
            return values.new_zeros(min(self.shape)).index_put(
                (rows[rows == cols],), values[rows == cols], accumulate=True
            )
        with nullcontext() if isinstance(rows, np.ndarray) else rows.device:
            sums = count_each(rows[rows == cols], min(self.shape), converted(values[rows == cols], "float64"))
            return converted(sums, values.dtype.name)

    @property
    def T(self) -> "SparseMatrix":
        """The transpose, whose arrays are built on first use. Its entries are in the same order as this matrix's.

        >>> at.SparseMatrix.from_edges([0], [2]).T.shape
        (3, 1)
        """
        if is_compiling():
            return self._flipped()
        if self._transpose is None:
            self._transpose = self._flipped()
        return self._transpose

    def _flipped(self) -> "SparseMatrix":
        flipped = SparseMatrix(self)
        flipped._is_transposed = not self._is_transposed
        return flipped

    def _constant(self) -> "SparseMatrix":
        """Returns the matrix with a snapshot of any learned values, for non-torch operands, which have no gradient."""
        return self if self._learned is None else self._learned.snapshot(self._state)

    def to_scipy(self) -> scipy.sparse.csr_array:
        """A copy on the host, in float64.

        >>> at.SparseMatrix.from_edges([0], [1]).to_scipy().toarray()
        array([[0., 1.]])
        """
        host = on_host(self._constant()._state.matrix)
        return scipy.sparse.csr_array((host.values_as("float64"), host.indices, host.indptr), host.shape, copy=True)

    def to_edges(self) -> tuple[Any, Any, Any]:
        """New arrays of `nnz` rows, columns and values, in the order that `with_values` and per-entry arrays use.

        They are torch tensors if the matrix was made from any, and else CuPy or NumPy arrays, where the matrix is.

        >>> at.SparseMatrix.from_edges([1, 0], [0, 1]).to_edges()
        (array([1, 0]), array([0, 1]), array([1., 1.]))
        """
        if self._is_from_torch:
            return _from_torch().to_edges(self)
        state, dtype = self._state, self._value_dtype("float64")
        if (index := device_of(state.matrix.indptr)) == HOST:
            rows, cols, values = host_entries(state.matrix, dtype)
            return rows, cols, values
        with state.matrix.indptr.device:
            rows, cols, values = (state.matrix.xp.empty(self.nnz, kind) for kind in ("int64", "int64", dtype))
        stream = library_of(rows, "rows").stream(index)
        state.listing(index, stream, dtype)(stream, rows.data.ptr, cols.data.ptr, values.data.ptr, 0)
        return rows, cols, values

    def _value_dtype(self, of_ones: str) -> str:
        values = self._stored.state().matrix.values
        return of_ones if values is None else values.dtype.name

    def with_values(self, new: Any) -> "SparseMatrix":
        """The same structure with other values, which are [nnz] and in the order in which the entries were given.

        >>> at.SparseMatrix.from_edges([1, 0], [0, 1]).with_values(np.array([2.0, 3.0])) @ np.ones(2)
        array([3., 2.])
        """
        if is_tensor(new) and (learning := _from_torch().with_learned(self, new)) is not None:
            return learning
        changed = wrap(conversion.with_values(self._state.matrix, new), self._state)
        changed._is_from_torch = self._is_from_torch or is_tensor(new)
        return changed

    def aslinearoperator(self, dtype: Any = None) -> "scipy.sparse.linalg.LinearOperator":
        """For the solvers of SciPy and CuPy. `dtype` defaults to float32 if the values were that, and else float64.

        >>> A = at.SparseMatrix.from_edges([0, 1], [0, 1], [2.0, 4.0])
        >>> scipy.sparse.linalg.cg(A.aslinearoperator(), np.ones(2))[0]
        array([0.5 , 0.25])
        """
        constant = self._constant()
        dtype = np.dtype(constant._value_dtype("float64") if dtype is None else dtype)
        if dtype.name not in ("float32", "float64"):
            raise TypeError(f"dtype is {dtype}: a linear operator is in float32 or float64")
        return constant._as_operator(dtype)

    def _spmv(self, x: Any, alpha: Any = 1.0, beta: Any = 0.0, out: Any = None) -> Any:
        if out is None and is_tensor(x):
            return extensions.load["torch_calls"]().spmv(self, x, alpha, beta)
        if self._learned is not None:
            self._learned.refuse_lost_gradient(x)
            return self._constant()._spmv(x, alpha, beta, out)
        return self._ref().run("spmv", *OPERATIONS["spmv"].arguments(x, alpha, beta, out))

    def _spmm(self, x: Any, values: Any = None, reduce: str = "sum", out: Any = None) -> Any:
        if out is None and is_tensor(x):
            return extensions.load["torch_calls"]().spmm(self, x, values, reduce)
        if values is None and self._learned is not None:
            if not is_tensor(x):
                return self._constant()._spmm(x, None, reduce, out)
            values = self._learned.for_spmm(x, reduce)
        return self._ref().run("spmm", (x, values, out), (), reduce)

    def __matmul__(self, x: Any) -> Any:
        """SpMV for a vector, SpMM for a dense matrix, and an operator for a sparse one or an operator."""
        if getattr(x, "ndim", 1) <= 1:
            return self._spmv(x)
        return self._as_operator() @ x if hasattr(x, "matvec") or hasattr(x, "tocoo") else self._spmm(x)

    def _as_operator(self, dtype: Any = None) -> Any:
        return extensions.load["linear_operator"]().of_matrix(self, dtype)

    def __add__(self, other: Any) -> Any:
        return self._as_operator().__add__(other)

    __radd__ = __add__

    def __sub__(self, other: Any) -> Any:
        return self._as_operator().__sub__(other)

    def __rsub__(self, other: Any) -> Any:
        return self._as_operator().__rsub__(other)

    def __mul__(self, factor: Any) -> Any:
        return self._as_operator().multiple(factor)

    __rmul__ = __mul__

    def __truediv__(self, divisor: Any) -> Any:
        return self._as_operator().__truediv__(divisor)

    def __neg__(self) -> Any:
        return self * -1

    def __rmatmul__(self, x: Any) -> Any:
        """`x` is [rows], or [count, rows]."""
        if hasattr(x, "matvec") or hasattr(x, "tocoo"):
            return self._as_operator().__rmatmul__(x)
        if getattr(x, "ndim", 1) > 2:
            raise ValueError(f"x has shape {tuple(x.shape)}: in `x @ A` it must be a vector or a matrix")
        return (self.T @ x.T).T if getattr(x, "ndim", 1) == 2 else self.T @ x

    def matvec(self, x: Any) -> Any:
        """`A @ x` for an `x` of [cols] or [cols, 1] in any dtype, as the solvers of SciPy and CuPy ask for it.

        >>> A = at.SparseMatrix.from_edges([0, 1], [0, 1], [2.0, 4.0])
        >>> scipy.sparse.linalg.cg(A, np.ones(2))[0]
        array([0.5 , 0.25])
        """
        if is_tensor(x):
            return self @ x
        return extensions.load["linear_operator"]().product(self, self.dtype, x if known_library(x) else np.asarray(x))

    def rmatvec(self, x: Any) -> Any:
        """`matvec` of the transpose.

        >>> at.SparseMatrix.from_edges([0], [1], [2.0]).rmatvec([3])
        array([0., 6.])
        """
        return self.T.matvec(x)

    @_TorchHook
    def __torch_function__(cls: Any, /, function: Any, types: Any, arguments: Any = (), named: Any = None) -> Any:
        """torch.compile reaches `A @ x` only in this way."""
        if function.__name__ in ("matmul", "__matmul__", "__rmatmul__") and not named:
            left, right = arguments[::-1] if function.__name__ == "__rmatmul__" else arguments
            return left.__matmul__(right) if isinstance(left, SparseMatrix) else right.__rmatmul__(left)
        return NotImplemented

    def __reduce__(self) -> tuple[Any, ...]:
        """Plans belong to one process, so a pickle or copy leaves them behind."""
        return wrap, (self._state.matrix,), {"_learned": self._learned, "_is_from_torch": self._is_from_torch}

    def __repr__(self) -> str:
        return f"<SparseMatrix {self.shape[0]} x {self.shape[1]}, {self.nnz} entries>"


def of_stored(stored: StoredMatrix) -> SparseMatrix:
    matrix = object.__new__(SparseMatrix)
    matrix._stored = stored
    return matrix


def of_state(state: MatrixState) -> SparseMatrix:
    return of_stored(StoredMatrix(state.matrix.shape, state.matrix.nnz, lambda: state))


def wrap(matrix: Csr, parent: MatrixState | None = None) -> SparseMatrix:
    """Takes over a Csr that is known to be valid. Pickles name this function."""
    return of_state(MatrixState(conversion.adopted(matrix), parent))


def load(path: str | os.PathLike[str], columns: Sequence[str | int] | None = None) -> SparseMatrix:
    """Reads Matrix Market, SuiteSparse's .tar.gz and .mat, .npz, .smtx or an edge list. Repeated entries are summed.

    `columns` has the names, or the positions from 0, of an edge list's source, target and optionally weight.

    >>> scipy.io.mmwrite("matrix.mtx", scipy.sparse.eye_array(3))
    >>> at.load("matrix.mtx")
    <SparseMatrix 3 x 3, 3 entries>
    """
    return wrap(read_matrix(Path(path).expanduser(), columns=columns))


def _from_torch() -> Any:
    return extensions.load["torch_matrices"]()
