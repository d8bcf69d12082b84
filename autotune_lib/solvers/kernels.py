"""The two kernels of a solve: the method's sweeps, and the matrix's product."""

from concurrent.futures import Future
from functools import lru_cache
from typing import Any, NamedTuple

from autotune_lib.gpu.device import Device
from autotune_lib.ops import OPERATIONS
from autotune_lib.ops.krylov import Multiply
from autotune_lib.ops.sparse import Request
from autotune_lib.programs.bound import Bound
from autotune_lib.programs.builders import fusing
from autotune_lib.programs.overlap import overlapped, waiting_unit
from autotune_lib.programs.program import Program
from autotune_lib.runtime.ladder import LEAST_CALL_US
from autotune_lib.runtime.planning import ladder_for
from autotune_lib.runtime.state import MatrixState
from autotune_lib.selection.background import later
from autotune_lib.selection.choice import Choice
from autotune_lib.selection.cost_model import LAUNCH_US, unformatted_us
from autotune_lib.selection.options import current_options
from autotune_lib.solvers.task import Task
from autotune_lib.specs.steps import Unit

_LARGE_US = 50  # with longer products, the host keeps up without a CUDA graph, and compressing values soon pays
_GAIN = 1 / 3  # the share of a product's time that a better kernel tends to save


class Programs(NamedTuple):
    sweeps: Program
    products: dict[int, Program | None]  # by the number of fused inner products. None if the kernel cannot fuse them


@lru_cache(maxsize=256)
def _compiling(device: Device, unit: Unit) -> Future[Any]:
    return later(device.compile, *unit)


def _has_succeeded(future: Future[Any]) -> bool:
    return future.done() and not future.cancelled() and not future.exception()


class SolveKernels:
    """A solve's two kernels, which use the same ladders as ordinary calls. In a planned solve they never change."""

    def __init__(
        self, state: MatrixState, device: Device, task: Task, request: Request, stream: int, is_planned: bool
    ) -> None:
        options, matrix, self.device = current_options(), state.matrix, device
        self.case = task.method.case(matrix, request)
        self.inverse_diagonal = None
        if task.preconditioner == "jacobi":
            self.inverse_diagonal = state.inverse_diagonal(device, request.dtype, task.jacobi_shift)
        state.log(task.method.name, request, options)
        (product,) = task.method.companions(self.case)
        cases = self.case, OPERATIONS[product.op].case(matrix, product.request)
        self.product_us = unformatted_us(cases[1], matrix, device.gpu)
        self.is_large = self.product_us > _LARGE_US
        self._ladders = [ladder_for(state, device, case, options, stream, is_planned, self.is_large) for case in cases]
        # In a graph a launch costs the host nothing, and no kernel can gain the time that it takes to start.
        self._call_share = (self.product_us - LAUNCH_US) / max(LEAST_CALL_US, self.product_us)
        counts = {each.inner_products for each in task.method.step(task.recipe, 0) if isinstance(each, Multiply)}
        self._ladders[1].chooser.inner_products |= counts
        self._counts, self._must_keep_bits = counts | {0}, is_planned or options.deterministic
        self._product: Program | None = None  # the product that `_programs` was made from
        self._awaited: list[Future[Any]] = []
        for ladder in self._ladders:
            if is_planned:
                ladder.catch_up(stream)
            else:
                ladder.expect(stream, 0)
        # A plan must give the same bits on every call, which the vendor's kernels may not.
        if is_planned and self._ladders[1].serving[0].candidate.is_vendors:
            strict = options._replace(deterministic=True, objective="time")
            self._ladders[1] = ladder_for(state, device, cases[1], strict, stream, is_planned)
        self._fixed = self._serving() if is_planned else None
        if is_planned:  # so that its first call compiles nothing
            self.programs()

    def _serving(self) -> list[tuple[Choice, Bound]]:
        return [ladder.serving for ladder in self._ladders]

    @property
    def serving(self) -> list[tuple[Choice, Bound]]:
        """The choice and the `Bound` of the sweeps, and then those of the product."""
        return self._fixed or self._serving()

    def programs(self) -> Programs:
        """Returns the solve's programs, as the same object for as long as no kernel changes.

        A small solve switches to kernels whose launches overlap, once another thread has compiled them.
        """
        sweeps, product = (bound.program for _, bound in self.serving)
        if product is not self._product:
            products = {count: fusing(product, count) for count in self._counts}
            self._product, self._programs = product, Programs(sweeps, products)
            units = () if self.is_large else (each and waiting_unit(each) for each in (sweeps, *products.values()))
            self._awaited = [_compiling(self.device, unit) for unit in units if unit]
        if self._awaited and (self._must_keep_bits or all(map(_has_succeeded, self._awaited))):
            (sweeps, products), self._awaited = self._programs, []
            self._programs = Programs(
                overlapped(sweeps), {n: each and overlapped(each) for n, each in products.items()}
            )
        return self._programs

    def expect(self, stream: int, products: float) -> None:
        """Tells the product's ladder roughly how many products are left, so that it can climb before they have run."""
        if not self._fixed:
            self._ladders[1].expect(stream, products * self._call_share * _GAIN, self.is_large)

    def count(self, products: float) -> None:
        for ladder in () if self._fixed else self._ladders:
            ladder.count(products * self._call_share)
