"""Makes the plans of one matrix, and remembers them."""

from dataclasses import dataclass
from typing import Any

from autotune_lib.gpu import device as devices
from autotune_lib.gpu.arrays import HOST, library_of
from autotune_lib.matrix.csr import Csr
from autotune_lib.matrix.features import features_of
from autotune_lib.matrix.hashing import fingerprint
from autotune_lib.ops import operation_named
from autotune_lib.ops.binding import Problem
from autotune_lib.ops.operation import Case
from autotune_lib.runtime.dispatch import choose
from autotune_lib.runtime.explanation import Explanation
from autotune_lib.runtime.options import Options, current_options
from autotune_lib.runtime.spmv_plan import SpmvPlan

_ON_HOST = Explanation("scipy", {}, "host", "the operand is on the host; pass a GPU array to use a GPU kernel")
_NO_ROWS = Explanation("none", {}, "default", "the matrix has no rows")


@dataclass
class Structure:
    """Worked out on first use, and shared by matrices that differ only in their values."""

    features: dict[str, float] | None = None
    fingerprint: str = ""


class Planner:
    def __init__(self, matrix: Csr, structure: Structure | None = None) -> None:
        self.matrix, self.structure = matrix, structure or Structure()
        self._by_operand: dict[tuple[Any, ...], SpmvPlan] = {}
        self._by_case: dict[tuple[Case, int, Options], SpmvPlan] = {}

    def plan(self, op: str, operand: Any) -> SpmvPlan:
        library, options = library_of(operand, "x"), current_options()
        key = (op, library.probe(operand)[1], options)
        plan = self._by_operand.get(key)
        if plan is None:
            view = library.view(operand)
            operation, dtype = operation_named(op), library.dtype_name(view.dtype)
            if dtype not in operation.dtypes:
                raise TypeError(f"x has dtype {dtype}: convert it to {' or '.join(operation.dtypes)}")
            case = operation.case(self.matrix, dtype)
            if (case, view.device, options) not in self._by_case:
                stream = library.stream(operand, view.device) if view.device != HOST else 0
                self._by_case[case, view.device, options] = self._make(case, view.device, stream, options)
            plan = self._by_case[case, view.device, options]
            plan._check("x", library, view, self.matrix.shape[1:])
            self._by_operand[key] = plan
        return plan

    def _make(self, case: Case, index: int, stream: int, options: Options) -> SpmvPlan:
        shape = self.matrix.shape
        if index == HOST:
            return SpmvPlan(_ON_HOST, case, shape, None, operation_named(case.op).on_host(self.matrix, case))
        device = devices.open_device(index)
        if not shape[0]:
            return SpmvPlan(_NO_ROWS, case, shape, device, lambda *_: None)
        if device.is_capturing(stream):
            raise RuntimeError(
                f"the first {case.dtype} {case.op} on a matrix builds its format, which cannot happen while a CUDA "
                "graph is being captured: call it, or at.plan, once before the capture"
            )
        with device.setup():
            matrix = self.matrix.moved(device.xp)
            if self.structure.features is None:
                self.structure.fingerprint, self.structure.features = fingerprint(matrix), features_of(matrix)
            problem = Problem(device, matrix, self.structure.features, case)
            explanation, bound = choose(problem, self.structure.fingerprint, options)
            del matrix, problem  # an upload is given back when the block ends
        return SpmvPlan(explanation, case, shape, device, bound)
