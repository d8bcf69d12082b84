"""Takes a solve's arrays to where it runs: a GPU, or the host."""

from collections import defaultdict
from contextlib import suppress
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from autotune_lib.api.operators import OfMatrix, Operator, Place
from autotune_lib.api.preconditioners import VCycle, assembled
from autotune_lib.api.solve_arguments import Applied
from autotune_lib.api.sparse_matrix import SparseMatrix
from autotune_lib.gpu import device as devices
from autotune_lib.gpu.arrays import HOST, Library, cast, library_of, name_of
from autotune_lib.gpu.device import Device
from autotune_lib.matrix.csr import Csr
from autotune_lib.matrix.dtypes import converted
from autotune_lib.ops.krylov import MOST_SYSTEMS, Multiply, Precondition
from autotune_lib.ops.solvers import MOST_TOTALS
from autotune_lib.ops.sparse import Request
from autotune_lib.programs.diagonal import as_diagonal
from autotune_lib.runtime.checks import check_library, place_name
from autotune_lib.runtime.state import MatrixState
from autotune_lib.selection.options import current_options
from autotune_lib.solvers.kernels import Operators, SolveKernels, inner_products
from autotune_lib.solvers.on_gpu import Solve
from autotune_lib.solvers.on_host import HostSolver
from autotune_lib.solvers.operator_launches import OperatorKernels
from autotune_lib.solvers.served import Setting
from autotune_lib.solvers.steps import Product, Vector
from autotune_lib.solvers.task import Task, worst

System = SparseMatrix | Operator


class Fixed:
    """What a plan keeps from call to call, for each number of systems that it solves at once."""

    def __init__(self) -> None:
        self.kernels: dict[int, SolveKernels] = {}
        self.multigrid: Applied | None = None  # for M="amg" or "auto"
        self.idle = defaultdict[tuple[Library, int], list[Solve]](list)  # reusable, one for each concurrent call


def _checked_dtype(name: str, library: Library, array: Any) -> str:
    dtype = library.dtype_name(library.view(array).dtype)
    if dtype not in ("float32", "float64") and not dtype.startswith(("int", "uint", "bool")):
        raise TypeError(f"{name} has dtype {dtype}: convert it to float32 or float64")
    return "float32" if dtype == "float32" else "float64"


@lru_cache(maxsize=2)
def _stand_in(rows: int) -> MatrixState:
    """A matrix for which the sweeps of an operator's solves are chosen."""
    places = np.arange(rows + 1, dtype="int32")
    return MatrixState(Csr(places, places[:-1], None, (rows, rows)))


class Systems:
    """A matrix or an operator with constant values, and its right-hand sides. The task's M is used as it is."""

    steps = 0  # the steps that the slowest system took

    def __init__(self, A: System, b: Any, task: Task, dtype: str = "") -> None:
        b = np.asarray(b) if isinstance(b, list | tuple | np.matrix) else b
        self.A, self.task, self._library, self._rows = A, task, library_of(b, "b"), A.shape[0]
        if self._library.ambient_context:
            raise TypeError("b is a PyCUDA array: a solve takes those of CuPy, torch or NumPy")
        view = self._library.view(b)
        if len(view.shape) not in (1, 2) or view.shape[0] != self._rows:
            rows = self._rows
            raise ValueError(f"b has shape {tuple(view.shape)}: it must be ({rows},), or ({rows}, systems)")
        self.b = b[:, 0] if tuple(view.shape[1:]) == (1,) else b
        self.shape, self.index = tuple(self._library.view(self.b).shape), view.device
        own = _checked_dtype("b", self._library, b)
        of_values = (
            A._value_dtype(of_ones=own) if isinstance(A, SparseMatrix) else A.dtype if A.dtype.kind == "f" else own
        )
        self.dtype = dtype or name_of(np.promote_types(own, of_values))
        if task.callback and len(self.shape) > 1:
            raise ValueError("a callback follows one system: solve each column of b by itself")

    def _start(self, x0: Any) -> Any:
        if isinstance(x0, str) and x0 == "Mb":
            return self._preconditioned_b()
        if x0 is None:
            return None
        x0 = np.asarray(x0) if isinstance(x0, list | tuple | np.matrix) else x0
        check_library(self._library, x0, "x0")
        x0 = x0[:, 0] if tuple(self._library.view(x0).shape[1:]) == (1,) else x0
        _checked_dtype("x0", self._library, x0)
        view = self._library.view(x0)
        if (tuple(view.shape), view.device) != (self.shape, self.index):
            raise ValueError(
                f"x0 has shape {tuple(view.shape)} on {place_name(view.device)}: "
                f"like b, it must be {self.shape} on {place_name(self.index)}"
            )
        return x0

    def _preconditioned_b(self) -> Any:
        if len(self.shape) > 1 or self.task.preconditioner == "jacobi":
            raise ValueError('x0="Mb" needs one right-hand side, and an M that is not "jacobi": pass the array itself')
        return self.task.precondition(self.b) if self.task.precondition else self.b

    def solve(self, x0: Any, fixed: Fixed | None) -> tuple[Any, int]:
        x0, x = self._start(x0), self._library.empty(self.b, self.shape, self.dtype)
        if 0 in self.shape:
            return x, 0
        if isinstance(M := self.task.operator, VCycle) and self.task.method.is_symmetric:
            x0 = self._with_fixed_rows(M.fixed_rows(self.index), x0)
        if self.index == HOST:
            return x, self._on_the_host(x0, x)
        b, infos = self.b, []
        with (device := devices.open_device(self.index)).current():
            stream = self._stream(device)
            if self._library.name == "CuPy" and b.dtype != self.dtype:
                b = converted(b, self.dtype)
            for columns, count in self._groups():
                idle = fixed.idle[self._library, count] if fixed else []
                solve = None
                with suppress(IndexError):
                    solve = idle.pop()
                solve = solve or Solve(self._kernels(count, stream, fixed), self._library, b, self._rows, count)
                start, systems = None if x0 is None else x0[columns], 0 if len(self.shape) == 1 else slice(count)
                infos.append(solve.run(b[columns], start, x[columns], systems, stream))
                self.steps = max(self.steps, solve.steps)
                if fixed:
                    idle.append(solve)
                else:
                    solve.release()
        return x, worst(infos)

    def _with_fixed_rows(self, fixed: SparseMatrix | None, x0: Any) -> Any:
        """A start that satisfies the Dirichlet rows. Their residual then stays 0, and the rest is symmetric."""
        if fixed is None:
            return x0

        def image(x: Any) -> Any:
            return self.A @ x - x * self.task.shift

        b = cast(self.b, self.dtype)
        self._library.assign(ones := cast(b, self.dtype), 1)
        pivots, x = fixed @ image(fixed @ ones), ones * 0 if x0 is None else cast(x0, self.dtype)
        return x + fixed @ (b - image(x)) / (pivots + (pivots == 0))

    def _groups(self) -> list[tuple[Any, int]]:
        """Splits the systems into groups that are solved at once. Returns each group's index into `b`, and its size."""
        if len(self.shape) == 1:
            return [(..., 1)]
        fitting = MOST_TOTALS // self.task.method.capacity(self.task.recipe)
        size, count = min(MOST_SYSTEMS, 1 << fitting.bit_length() - 1), self.shape[1]
        return [(np.s_[:, first : first + size], min(size, count - first)) for first in range(0, count, size)]

    def _stream(self, device: Device) -> int:
        if device.is_capturing(stream := self._library.stream(self.index)):
            raise RuntimeError("a solve waits for the GPU, so it cannot be captured in a CUDA graph")
        return stream

    def _kernels(self, count: int, stream: int, fixed: Fixed | None) -> SolveKernels:
        if fixed and count in fixed.kernels:
            return fixed.kernels[count]
        A, task, device, diagonal = self.A, self.task, devices.open_device(self.index), None
        setting = Setting(device, stream, 1 << (count - 1).bit_length(), is_planned=fixed is not None)
        if task.preconditioner == "jacobi":
            diagonal = self.matrix._state.inverse_diagonal(device, self.dtype, task.jacobi_shift)
        elif isinstance(M := task.operator, OfMatrix):
            diagonal = as_diagonal(M.matrix._constant()._state.placement.device_matrix(device), self.dtype)
        if diagonal is not None:  # which the sweeps apply themselves
            task = task._replace(preconditioner="jacobi", precondition=None)
        system, state = (A._state,) * 2 if isinstance(A, SparseMatrix) else (Applied(A, "A"), _stand_in(self._rows))
        operators = Operators(
            self._in_program(system, setting, inner_products(task, Multiply), False),
            self._in_program(
                task.precondition, setting, inner_products(task, Precondition), task.method.allows_rounded_m
            ),
            diagonal,
        )
        kernels = SolveKernels(state, task, self._logged(task, count), setting, operators)
        return kernels if fixed is None else fixed.kernels.setdefault(count, kernels)

    def _logged(self, task: Task, count: int) -> Request:
        request = Request(self.dtype, count, preconditioner=task.preconditioner)
        if isinstance(self.A, SparseMatrix):
            self.A._state.log(task.method.name, request, current_options())
        return request

    def _in_program(self, given: Any, setting: Setting, counts: set[int], may_round: bool) -> Any:
        """The kernels of a matrix's state or of one of our operators. Anything else is returned as it is."""
        source, target = Vector(self._rows, self.dtype), Vector(self._rows, self.dtype)
        if isinstance(given, MatrixState):
            return OperatorKernels([Product(given, source, target)], setting, counts, is_recorded=False)
        if not (isinstance(given, Applied) and given.operator.has_steps):
            return given
        if isinstance(given.operator, VCycle):
            return given.operator.kernels(Place(self.index, may_round), self.dtype, setting)
        return OperatorKernels(
            given.operator.steps(Place(self.index, may_round), source, target, 1, ()), setting, counts
        )

    @cached_property
    def matrix(self) -> SparseMatrix:
        return self.A if isinstance(self.A, SparseMatrix) else assembled(self.A, self.index)

    def planned(self) -> Fixed:
        fixed = Fixed()
        for _, count in self._groups() if self.index != HOST and 0 not in self.shape else ():
            self._kernels(count, self._stream(devices.open_device(self.index)), fixed)
        return fixed

    def _on_the_host(self, x0: Any, x: Any) -> int:
        library, task, infos = self._library, self.task, []
        for _, count in self._groups():
            self._logged(task, count)

        def as_given(vector: Any) -> Any:
            library.on_host(array := library.empty(x, vector.shape))[...] = vector
            return array

        def in_numpy(function: Any) -> Any:
            return lambda vector: library.on_host(function(as_given(vector))).copy()  # it may reuse its array

        if task.precondition is not None:
            task = task._replace(precondition=in_numpy(task.precondition))
        if (callback := task.callback) is not None and task.watched != "norm":
            task = task._replace(callback=lambda vector: callback(as_given(vector)))
        if isinstance(self.A, SparseMatrix):
            matrix = self.A.to_scipy().astype(self.dtype, copy=False)
            multiply = matrix.__matmul__
        else:
            matrix, multiply = None, in_numpy(Applied(self.A, "A"))
        diagonal = None
        if task.preconditioner == "jacobi":
            diagonal = (self.matrix.to_scipy() if matrix is None else matrix).diagonal()
        solver = HostSolver(multiply, diagonal, self.dtype, task)
        b, start, found = (
            None if each is None else library.on_host(each).reshape(self._rows, -1) for each in (self.b, x0, x)
        )
        assert b is not None and found is not None
        for column in range(b.shape[1]):
            found[:, column], info = solver.run(
                b[:, column].astype(self.dtype), None if start is None else start[:, column]
            )
            infos.append(info)
        self.steps = solver.steps
        return worst(infos)
