"""Multigrid as an operator, and the matrix that it and Jacobi's preconditioner are made from."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from threading import Lock
from typing import Any

from autotune_lib.api import conversion
from autotune_lib.api.operators import OfMatrix, Operator, Place, by_columns
from autotune_lib.api.sparse_matrix import SparseMatrix, wrap
from autotune_lib.gpu import device as devices
from autotune_lib.gpu.arrays import HOST, cast, device_of, is_tensor, library_of
from autotune_lib.matrix.csr import Array, Csr
from autotune_lib.matrix.dtypes import converted
from autotune_lib.multigrid import hierarchy
from autotune_lib.multigrid.algebra import Algebra
from autotune_lib.multigrid.gpu_algebra import GpuAlgebra
from autotune_lib.programs.device_matrix import on_host
from autotune_lib.runtime.checks import refuse_capture
from autotune_lib.runtime.state import MatrixState
from autotune_lib.selection.options import current_options
from autotune_lib.solvers.cycle import Cycle
from autotune_lib.solvers.operator_launches import OperatorKernels
from autotune_lib.solvers.served import Setting
from autotune_lib.solvers.steps import Addends, Product, Step, Vector

MOST_MODES = 12


@contextmanager
def _algebra_at(index: int) -> Iterator[Algebra]:
    if index == HOST:
        yield Algebra()
        return
    with (device := devices.open_device(index)).setup():
        yield GpuAlgebra(device)


def _matrix_at(state: MatrixState, index: int) -> Csr:
    """The matrix's long-lived arrays on a GPU or the HOST. Call it inside `_algebra_at`."""
    if index == HOST:
        return on_host(state.matrix)
    placed, matrix = state.placement.device_matrix(devices.open_device(index)), state.matrix
    values = None if matrix.values is None else placed.array("values", matrix.values.dtype.name)
    return Csr(placed.array("row_starts", ""), placed.array("columns", ""), values, matrix.shape)


def assembled(operator: Operator, index: int) -> SparseMatrix:
    """The operator as one matrix, which is worked out on that GPU or the HOST."""
    if isinstance(operator, OfMatrix):
        return operator.matrix._constant()
    source, target = (Vector(rows, "float64") for rows in operator.shape[::-1])
    steps = operator.steps(Place(index), source, target, 1, ()) if operator.has_steps else []
    if not (products := [each for each in steps if isinstance(each, Product)]) or len(products) < len(steps):
        raise TypeError(
            'A is an operator, whose entries M="jacobi", "amg" and "auto" cannot see: pass a matrix as A, or another M'
        )
    with _algebra_at(index) as algebra:
        found: dict[Vector, Csr] = {}
        for step in products:
            term = _matrix_at(step.matrix, index)
            term = Csr(term.indptr, term.indices, term.values_as("float64"), term.shape)
            term = term if step.source is source else algebra.product(term, found[step.source])
            terms = [(step.factor, term), *((factor, found[each]) for factor, each in step.addends)]
            found[step.target] = term if step.is_plain else algebra.weighted_sum(terms)
        # The values are no more exact than those that they come from.
        return wrap(replace(found[target], values=converted(found[target].values, operator.dtype.name)))


def home_of(operator: Operator) -> int:
    """The GPU that one of the operator's matrices is on, or else the HOST."""
    return max((device_of(each._state.matrix.indptr) for each in operator.matrices()), default=HOST)


def checked_modes(near_nullspace: Any, rows: int) -> Array:
    """A copy in float64, with a row for each mode."""
    with conversion.on_device_of(near_nullspace) as (given,):
        if given.dtype.kind not in "biuf":
            raise TypeError(f"near_nullspace has dtype {given.dtype}: it must hold real numbers")
        if given.shape[:1] != (rows,) or given.ndim > 2 or not 0 < math.prod(given.shape[1:]) <= MOST_MODES:
            raise ValueError(
                f"near_nullspace has shape {given.shape}: it must be ({rows},), or ({rows}, modes) "
                f"with 1 to {MOST_MODES} modes"
            )
        modes = converted(given, "float64").reshape(rows, math.prod(given.shape[1:])).T.copy()
        if not (abs(modes) < math.inf).all():
            raise ValueError("near_nullspace holds a number that is not finite")
        return modes


class VCycle(Operator):
    """One V-cycle for a square matrix. Its levels are built on each GPU, or on the host, when first needed there."""

    def __init__(self, matrix: SparseMatrix, modes: Array | None = None, shift: float | None = None) -> None:
        """`multigrid.hierarchy` explains `shift`."""
        self.matrix, self._modes, self._shift = matrix, modes, shift
        self.shape, self.dtype = matrix.shape, matrix.dtype
        self.first_matrix = matrix  # whose order of entries an array of new values has
        self._cycles, self._earlier, self._lock = dict[int, Cycle](), dict[int, Cycle](), Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return VCycle, (self.matrix, self._modes, self._shift), {"first_matrix": self.first_matrix}

    @property
    def home(self) -> int:
        """Where its levels are, or else where the matrix is."""
        return next(iter(self._cycles), device_of(self.matrix._state.matrix.indptr))

    def cycle(self, index: int) -> Cycle:
        with self._lock:
            if index not in self._cycles:
                self._cycles[index] = self._built(index)
            return self._cycles[index]

    def _built(self, index: int) -> Cycle:
        earlier = self._earlier.get(index)
        with conversion.on_device_of(self._modes, index=index) as (given,), _algebra_at(index) as algebra:
            matrix, modes = _matrix_at(self.matrix._state, index), None if given is None else [*given]
            levels = hierarchy.hierarchy_of(algebra, matrix, modes, self._shift, earlier.hierarchy if earlier else None)
        return Cycle(levels, self._earlier.pop(index, None))

    def with_values(self, matrix: SparseMatrix) -> "VCycle":
        """For a matrix with the same structure. The aggregates stay wherever levels have been built."""
        changed = VCycle(matrix, self._modes, self._shift)
        changed._earlier, changed.first_matrix = self._cycles.copy(), self.first_matrix
        for index in self._cycles.copy():
            changed.cycle(index)
        return changed

    @property
    def T(self) -> Operator:
        return _TransposedVCycle(self)

    def steps(self, place: Place, source: Vector, target: Vector, factor: float, addends: Addends) -> list[Step]:
        return self.cycle(place.gpu).steps(
            source, target, "float32" if place.may_round else source.dtype, factor, addends
        )

    def fixed_rows(self, index: int) -> SparseMatrix | None:
        """A diagonal matrix with 1 in the Dirichlet rows, if only those keep the matrix from being symmetric."""
        if (fixed := self.cycle(index).hierarchy.fixed) is None:
            return None
        return wrap(conversion.diagonal_matrix(fixed))

    def positive(self, index: int) -> "VCycle":
        """A cycle that is positive definite, as MINRES needs."""
        return self if self.cycle(index).hierarchy.is_positive else self._positive

    @cached_property
    def _positive(self) -> "VCycle":
        return VCycle(self.matrix, self._modes, 0)

    def kernels(self, place: Place, dtype: str, setting: Setting) -> OperatorKernels:
        """Those of an earlier solve or call are used again, unless they are for a plan."""
        known = {} if setting.is_planned else self.cycle(place.gpu).kernels
        if (key := (place.may_round, dtype, setting.systems, current_options())) not in known:
            steps = self.steps(place, Vector(self.shape[0], dtype), Vector(self.shape[0], dtype), 1, ())
            known[key] = OperatorKernels(steps, setting, set())
        return known[key]

    def __matmul__(self, x: Any) -> Any:
        if is_tensor(x) and x.requires_grad:
            raise ValueError("multigrid gives no gradient by itself: pass it as M to a solver, or detach the tensor")
        if getattr(x.dtype, "kind", "") == "c":
            return self @ x.real + 1j * (self @ x.imag)
        if (shape := tuple(library_of(x, "x").view(x).shape))[:1] != self.shape[:1] or len(shape) > 2:
            raise ValueError(f"x has shape {shape}: it must be ({self.shape[0]},), or ({self.shape[0]}, columns)")
        return by_columns(self._of_vector, x, self.shape[0])

    def _of_vector(self, x: Any) -> Any:
        view = (library := library_of(x, "x")).view(x)
        dtype = "float32" if library.dtype_name(view.dtype) == "float32" else "float64"
        packed, y = cast(x, dtype), library.empty(x, self.shape[:1], dtype)
        if self.shape[0] and view.device == HOST:
            library.on_host(y)[...] = self.cycle(HOST).on_host(library.on_host(packed).astype("float64"))
        elif self.shape[0]:
            device, stream = devices.open_device(view.device), library.stream(view.device)
            if view.device not in self._cycles:
                refuse_capture(device, stream, "the first use of multigrid on a GPU builds its levels")
            library.keep_for_capture(packed)
            kernels = self.kernels(Place(view.device), dtype, Setting(device, stream, 1, False))
            kernels.apply(stream, library.address(packed), library.address(y))
        return y


class _TransposedVCycle(VCycle):
    def __init__(self, original: VCycle) -> None:
        super().__init__(original.matrix)
        self._original = original

    def __reduce__(self) -> tuple[Any, ...]:
        return _TransposedVCycle, (self._original,)

    def _built(self, index: int) -> Cycle:
        original = self._original.cycle(index).hierarchy
        with _algebra_at(index) as algebra:
            return Cycle(hierarchy.transposed(algebra, original))

    @property
    def T(self) -> Operator:
        return self._original


class StoredVCycle(VCycle):
    """For M="amg". The matrix's state keeps the levels for its later solves."""

    def is_built(self, index: int) -> bool:
        return self.matrix._state.cycle[0] == (index, self._shift)

    def _built(self, index: int) -> Cycle:
        state = self.matrix._state
        if (known := state.cycle)[0] != (index, self._shift):
            known = state.cycle = (index, self._shift), super()._built(index)
        return known[1]


def has_same_structure(one: SparseMatrix, other: SparseMatrix) -> bool:
    first, second = one._state.matrix, other._state.matrix
    if (first.shape, first.nnz) != (second.shape, second.nnz):
        return False
    with conversion.on_device_of(first.indptr, second.indptr, first.indices, second.indices) as arrays:
        return all(bool((a == b).all()) for a, b in (arrays[:2], arrays[2:]))


def described(levels: Sequence[hierarchy.Level]) -> list[str]:
    """The lines of a table."""
    ends = "inverted" if levels[-1].inverse is not None else "smoothed only"
    lines = [f"{depth:5} {each.matrix.shape[0]:13,} {each.matrix.nnz:13,}" for depth, each in enumerate(levels)]
    return [f"{'level':>5} {'rows':>13} {'entries':>13}", *lines[:-1], f"{lines[-1]}  {ends}"]
