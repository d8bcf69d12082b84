"""The matrix that the public calls take."""

import dataclasses
import os
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

from autotune_lib.api.conversion import beside, convert, convert_entries, transposed
from autotune_lib.gpu.arrays import as_array, device_of
from autotune_lib.gpu.device import open_device
from autotune_lib.integrations.handles import Handle, new_handle
from autotune_lib.matrix.construct import checked_shape, stored_values
from autotune_lib.matrix.csr import Csr
from autotune_lib.matrix.readers import read_matrix
from autotune_lib.runtime.planner import Planner


class SparseMatrix:
    """An immutable, validated copy of a SciPy, CuPy or torch sparse matrix.

    Make it once and reuse it: it remembers its kernels and their storage formats.
    """

    _handle: Handle
    _transpose: "SparseMatrix | None" = None
    _kept_edges: Any = None  # of a one-off graph from torch
    _edges: Any = None  # the same, until it needs a planner

    @cached_property
    def _planner(self) -> Planner:
        """Only a one-off graph starts without. A captured graph may hold its edges, so they stay."""
        edges, self._edges = self._kept_edges, None
        return Planner(convert_entries(edges.ids[0], edges.ids[1], edges.values, edges.shape))

    def __init__(self, matrix: Any) -> None:
        if isinstance(matrix, SparseMatrix):
            vars(self).update(vars(matrix))
        else:
            vars(self).update(vars(wrap(convert(matrix))))
        self._handle = new_handle(self, self.shape, self.nnz)

    @staticmethod
    def from_edges(rows: Any, cols: Any, values: Any = None, shape: tuple[int, int] | None = None) -> "SparseMatrix":
        """Entry e is values[e], or 1, at (rows[e], cols[e]). Any order will do, and repeats stay separate.

        Without `shape`, each side is one more than its largest index.
        """
        if shape is not None and getattr(rows, "is_cuda", False):
            from autotune_lib.integrations.torch_edges import unsorted

            if edges := unsorted(rows, cols, values, checked_shape(shape)):
                matrix = object.__new__(SparseMatrix)
                matrix._kept_edges = matrix._edges = edges
                matrix._handle = new_handle(matrix, edges.shape, edges.nnz)
                return matrix
        return wrap(convert_entries(rows, cols, values, shape))

    @staticmethod
    def from_edge_index(edge_index: Any, num_nodes: int | tuple[int, int], values: Any = None) -> "SparseMatrix":
        """PyG's edges, from edge_index[0] to edge_index[1]. Rows are targets: `A @ X` sums what flows into a node.

        `num_nodes` may be (sources, targets). Per-entry arrays are in the order of the edges.
        """
        shape: Any = getattr(edge_index, "shape", ())
        if len(shape) != 2 or shape[0] != 2:
            raise ValueError(f"edge_index has shape {tuple(shape)}: it must be an array of shape (2, edges)")
        if getattr(values, "requires_grad", False):
            raise ValueError("a matrix keeps no gradient: pass learned weights as at.spmm(A, X, values=...)")
        sources, targets = num_nodes if isinstance(num_nodes, tuple | list) else (num_nodes, num_nodes)
        return SparseMatrix.from_edges(edge_index[1], edge_index[0], values, (targets, sources))

    @property
    def shape(self) -> tuple[int, int]:
        return self._handle.rows, self._handle.cols

    @property
    def nnz(self) -> int:
        return self._handle.nnz

    @property
    def T(self) -> "SparseMatrix":
        """The transpose, built once. Its entries are in the same order as this matrix's."""
        if self._transpose is None:
            self._transpose = wrap(transposed(self._planner.matrix))
        return self._transpose

    def to_scipy(self) -> scipy.sparse.csr_array:
        """A copy on the host, in float64."""
        host = self._planner.matrix.moved(np)
        return scipy.sparse.csr_array((host.values_as("float64"), host.indices, host.indptr), host.shape, copy=True)

    def with_values(self, new: Any) -> "SparseMatrix":
        """The same structure with other values, given in the order in which the entries were."""
        matrix, new = self._planner.matrix, as_array(new)
        with beside(matrix.indptr) as move:
            values = stored_values(move(new), self.nnz)
            if values is not None and matrix.order is not None:
                values = values[matrix.order]
            if values is not None and matrix.xp is not np:
                values = open_device(device_of(values)).keep(values)
        return wrap(dataclasses.replace(matrix, values=values), self._planner)

    def aslinearoperator(self, dtype: Any = None) -> Any:
        """For the solvers of SciPy and CuPy. `dtype` defaults to float32 if the values were that, and else float64."""
        from autotune_lib.integrations.linear_operator import Operator

        values = self._planner.matrix.values
        dtype = np.dtype(dtype if dtype is not None else "float64" if values is None else values.dtype)
        if dtype.name not in ("float32", "float64"):
            raise TypeError(f"dtype is {dtype}: a linear operator is in float32 or float64")
        return Operator(self, dtype)

    def __matmul__(self, x: Any) -> Any:
        """SpMV for a vector, and SpMM for a matrix."""
        if getattr(x, "ndim", 1) > 1:
            from autotune_lib.api.calls import spmm

            return spmm(self, x)
        return self._planner.plan("spmv", x)(x)

    def __reduce__(self) -> tuple[Any, ...]:
        """Plans belong to one process, so a pickle or copy leaves them behind."""
        return wrap, (self._planner.matrix,)

    def __repr__(self) -> str:
        return f"<SparseMatrix {self.shape[0]} x {self.shape[1]}, {self.nnz} entries>"


def wrap(matrix: Csr, parent: Planner | None = None) -> SparseMatrix:
    """Takes over a Csr that is known to be valid."""
    wrapped = object.__new__(SparseMatrix)
    wrapped._planner = Planner(matrix, parent)
    wrapped._handle = new_handle(wrapped, matrix.shape, matrix.nnz)
    return wrapped


def load(path: str | os.PathLike[str]) -> SparseMatrix:
    """Reads Matrix Market, SuiteSparse's .tar.gz and .mat, .npz, .smtx or an edge list. Repeated entries are summed."""
    return wrap(read_matrix(Path(path).expanduser()))
