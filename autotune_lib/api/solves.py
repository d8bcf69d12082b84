"""Takes a solve's arrays to where it runs: a GPU, or the host."""

from collections import defaultdict
from typing import Any

import numpy as np

from autotune_lib.api import extensions
from autotune_lib.api.following import Following, maker_like
from autotune_lib.api.sparse_matrix import SparseMatrix
from autotune_lib.gpu import device as devices
from autotune_lib.gpu.arrays import HOST, Library, is_tensor, library_of, name_of
from autotune_lib.gpu.device import Device
from autotune_lib.matrix.dtypes import converted
from autotune_lib.ops.krylov import MOST_SYSTEMS
from autotune_lib.ops.solvers import MOST_TOTALS
from autotune_lib.ops.sparse import Request
from autotune_lib.runtime.checks import check_library, place_name
from autotune_lib.selection.choice import ON_THE_HOST
from autotune_lib.selection.explanation import Explanation, explained
from autotune_lib.selection.options import current_options, using
from autotune_lib.solvers.kernels import SolveKernels
from autotune_lib.solvers.on_gpu import Solve
from autotune_lib.solvers.on_host import HostSolver
from autotune_lib.solvers.task import Task, worst


class Fixed:
    """What a plan keeps from call to call, for each number of systems that it solves at once."""

    def __init__(self) -> None:
        self.kernels: dict[int, SolveKernels] = {}
        self.idle = defaultdict[tuple[Library, int], list[Solve]](list)  # reusable, one for each concurrent call


def solve(A: SparseMatrix, b: Any, x0: Any, task: Task, fixed: Fixed | None = None) -> tuple[Any, int]:
    if is_tensor(b):
        return extensions.load["torch_solves"]().solve(A, b, x0, task, fixed)
    return Systems(A._constant(), b, task).solve(x0, fixed)


def _dtype(name: str, library: Library, array: Any) -> str:
    dtype = library.dtype_name(library.view(array).dtype)
    if dtype not in ("float32", "float64") and not dtype.startswith(("int", "uint", "bool")):
        raise TypeError(f"{name} has dtype {dtype}: convert it to float32 or float64")
    return "float32" if dtype == "float32" else "float64"


class Systems:
    """A matrix with constant values, and its right-hand sides."""

    steps = 0  # the steps that the slowest system took

    def __init__(self, A: SparseMatrix, b: Any, task: Task) -> None:
        b = np.asarray(b) if isinstance(b, list | tuple | np.matrix) else b
        self._A, self._task, self._library, self._rows = A, task, library_of(b, "b"), A.shape[0]
        if self._library.ambient_context:
            raise TypeError("b is a PyCUDA array: a solve takes those of CuPy, torch or NumPy")
        view = self._library.view(b)
        if len(view.shape) not in (1, 2) or view.shape[0] != self._rows:
            rows = self._rows
            raise ValueError(f"b has shape {tuple(view.shape)}: it must be ({rows},), or ({rows}, systems)")
        self.b = b[:, 0] if tuple(view.shape[1:]) == (1,) else b
        self.shape, self.index = tuple(self._library.view(self.b).shape), view.device
        own = _dtype("b", self._library, b)
        self.dtype = name_of(np.promote_types(own, A._value_dtype(of_ones=own)))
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
        view, _ = self._library.view(x0), _dtype("x0", self._library, x0)
        if (tuple(view.shape), view.device) != (self.shape, self.index):
            raise ValueError(
                f"x0 has shape {tuple(view.shape)} on {place_name(view.device)}: "
                f"like b, it must be {self.shape} on {place_name(self.index)}"
            )
        return x0

    def _preconditioned_b(self) -> Any:
        if len(self.shape) > 1 or self._task.preconditioner == "jacobi":
            raise ValueError('x0="Mb" needs one right-hand side, and an M that is not "jacobi": pass the array itself')
        return self._task.precondition(self.b) if self._task.precondition else self.b

    def solve(self, x0: Any, fixed: Fixed | None) -> tuple[Any, int]:
        x0, x = self._start(x0), self._library.empty(self.b, self.shape, self.dtype)
        if 0 in self.shape:
            return x, 0
        if self.index == HOST:
            return x, self._on_the_host(x0, x)
        b, infos = self.b, []
        with (device := devices.open_device(self.index)).current():
            stream = self._stream(device)
            if self._library.name == "CuPy" and b.dtype != self.dtype:
                b = converted(b, self.dtype)
            for columns, count in self._groups():
                idle = fixed.idle[self._library, count] if fixed else []
                try:
                    solve = idle.pop()
                except IndexError:
                    solve = Solve(self._kernels(count, stream, fixed), self._task, self._library, b, self._rows, count)
                start, systems = None if x0 is None else x0[columns], 0 if len(self.shape) == 1 else slice(count)
                infos.append(solve.run(b[columns], start, x[columns], systems, stream))
                self.steps = max(self.steps, solve.steps)
                idle.append(solve)
        return x, worst(infos)

    def _groups(self) -> list[tuple[Any, int]]:
        """Splits the systems into groups that are solved at once. Returns each group's index into `b`, and its size."""
        if len(self.shape) == 1:
            return [(..., 1)]
        fitting = MOST_TOTALS // self._task.method.capacity(self._task.recipe)
        size, count = min(MOST_SYSTEMS, 1 << fitting.bit_length() - 1), self.shape[1]
        return [(np.s_[:, first : first + size], min(size, count - first)) for first in range(0, count, size)]

    def _request(self, count: int) -> Request:
        return Request(self.dtype, count, preconditioner=self._task.preconditioner)

    def _stream(self, device: Device) -> int:
        if device.is_capturing(stream := self._library.stream(self.index)):
            raise RuntimeError("a solve waits for the GPU, so it cannot be captured in a CUDA graph")
        return stream

    def _kernels(self, count: int, stream: int, fixed: Fixed | None) -> SolveKernels:
        if fixed and count in fixed.kernels:
            return fixed.kernels[count]
        device, request = devices.open_device(self.index), self._request(count)
        kernels = SolveKernels(self._A._state, device, self._task, request, stream, is_planned=fixed is not None)
        return kernels if fixed is None else fixed.kernels.setdefault(count, kernels)

    def planned(self) -> Fixed:
        fixed = Fixed()
        for _, count in self._groups() if self.index != HOST and 0 not in self.shape else ():
            self._kernels(count, self._stream(devices.open_device(self.index)), fixed)
        return fixed

    def _on_the_host(self, x0: Any, x: Any) -> int:
        library, task, infos = self._library, self._task, []
        for _, count in self._groups():
            self._A._state.log(task.method.name, self._request(count), current_options())

        def as_given(vector: Any) -> Any:
            library.on_host(array := library.empty(x, vector.shape))[...] = vector
            return array

        if (precondition := task.precondition) is not None:
            task = task._replace(precondition=lambda vector: library.on_host(precondition(as_given(vector))))
        if (callback := task.callback) is not None and task.watched != "norm":
            task = task._replace(callback=lambda vector: callback(as_given(vector)))
        solver = HostSolver(self._A.to_scipy(), self.dtype, task)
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


class SolvePlan:
    """A solver whose kernels stay as they are, so that the same `b` and `x0` always give the same bits.

    `at.plan("cg", A, b, ...)` makes one, and calling it with `b` and optionally `x0` returns `(x, info)`. It keeps
    its vectors and its CUDA graph from call to call.
    """

    def __init__(self, A: SparseMatrix, b: Any, task: Task) -> None:
        self._task = task
        self._refuse_lost_gradient()
        systems = Systems(A._constant(), b.detach() if is_tensor(b) else b, task)
        self._form = self._form_of(systems)
        like = self._like = maker_like(systems.b)
        self._fixed = Following(A, f"at.linalg.{task.method.name}", lambda now: Systems(now, like(), task).planned())

    def with_values(self, new: Any) -> "SolvePlan":
        """A plan with the same settings for `A.with_values(new)`, which shares this one's storage format."""
        with using(self._fixed.options):
            return SolvePlan(self._fixed.matrix.with_values(new), self._like(), self._task)

    def _refuse_lost_gradient(self) -> None:
        """Raises if the shift requires a gradient. A Parameter may have been unfrozen since the plan was made."""
        if (shift := self._task.shift_tensor) is not None and shift.requires_grad:
            call = f"at.linalg.{self._task.method.name}"
            raise ValueError(f"shift requires a gradient, which a plan does not give: call {call}, or pass a number")

    @staticmethod
    def _form_of(systems: Systems) -> str:
        return f"{systems.dtype} of shape {systems.shape} on {place_name(systems.index)}"

    def __call__(self, b: Any, x0: Any = None) -> tuple[Any, int]:
        self._refuse_lost_gradient()
        A, fixed = self._fixed()
        if (form := self._form_of(Systems(A, b.detach() if is_tensor(b) else b, self._task))) != self._form:
            raise ValueError(f"this solve is in {form}, but the plan is for {self._form}: make another with at.plan")
        return solve(A, b, x0, self._task, fixed)

    @property
    def explanation(self) -> Explanation:
        """The explanation of the kernel that runs the method's sweeps, not of the matrix product."""
        return explained(next((kernels.serving[0][0] for kernels in self._fixed()[1].kernels.values()), ON_THE_HOST))
