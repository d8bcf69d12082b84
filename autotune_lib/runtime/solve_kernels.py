"""The two kernels of a solve: the method's sweeps, and the matrix's product."""

from autotune_lib.binding.bound import Bound, Program
from autotune_lib.binding.programs import KernelProgram
from autotune_lib.gpu.device import Device
from autotune_lib.ops import OPERATIONS
from autotune_lib.ops.krylov import Multiply
from autotune_lib.ops.sparse import Request
from autotune_lib.runtime.ladder import LEAST_CALL_US
from autotune_lib.runtime.planner import Planner
from autotune_lib.runtime.solve_task import Task
from autotune_lib.selection.choice import Choice
from autotune_lib.selection.cost_model import LAUNCH_US, unformatted_us
from autotune_lib.selection.options import current_options

_LARGE_US = 50  # with longer products, the host keeps up without a graph, and narrow values soon pay
_GAIN = 1 / 3  # of a product's time, that a better kernel tends to save


def fusing(product: Program, inner_products: int) -> Program | None:
    """The product's kernel with that many, or None if it cannot sum them."""
    if not inner_products:
        return product
    return product.with_inner_products(inner_products) if isinstance(product, KernelProgram) else None


class SolveKernels:
    """They are on the same ladders as plain calls. Those of a plan are fixed."""

    def __init__(
        self, planner: Planner, device: Device, task: Task, request: Request, stream: int, is_planned: bool
    ) -> None:
        options, matrix, self.device = current_options(), planner.matrix, device
        self.case = task.method.case(matrix, request)
        self.inverse_diagonal = None
        if task.preconditioner == "jacobi":
            self.inverse_diagonal = planner.inverse_diagonal(device, request.dtype, task.jacobi_shift)
        planner.log(task.method.name, request, options)
        (product,) = task.method.companions(self.case)
        cases = self.case, OPERATIONS[product.op].case(matrix, product.request)
        self.product_us = unformatted_us(cases[1], matrix, device.gpu)
        self.is_large = self.product_us > _LARGE_US
        self._ladders = [planner.ladder(device, case, options, stream, is_planned, self.is_large) for case in cases]
        # In a graph a launch costs the host nothing, and no kernel can gain the time that it takes to start.
        self._call_share = (self.product_us - LAUNCH_US) / max(LEAST_CALL_US, self.product_us)
        for ladder in self._ladders:
            if is_planned:
                ladder.leave_the_bottom(stream)
            else:
                ladder.expect(stream, 0)
        if is_planned and self._ladders[1].serving[0].candidate.is_vendors:  # whose bits may change from call to call
            strict = options._replace(deterministic=True, objective="time")
            self._ladders[1] = planner.ladder(device, cases[1], strict, stream, is_planned)
        self._fixed = self._serving() if is_planned else None
        # A plan's first call compiles nothing.
        for action in task.method.step(task.recipe, 0) if self._fixed else ():
            if isinstance(action, Multiply):
                fusing(self.serving[1][1].program, action.inner_products)

    def _serving(self) -> list[tuple[Choice, Bound]]:
        return [ladder.serving for ladder in self._ladders]

    @property
    def serving(self) -> list[tuple[Choice, Bound]]:
        """The sweeps', and then the product's."""
        return self._fixed or self._serving()

    def expect(self, stream: int, products: float) -> None:
        """A solve knows roughly how much work is left, so it need not wait until that has been done."""
        if not self._fixed:
            self._ladders[1].expect(stream, products * self._call_share * _GAIN)

    def count(self, products: float) -> None:
        for ladder in () if self._fixed else self._ladders:
            ladder.count(products * self._call_share)
