"""Makes the plans of one matrix, and remembers them."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from threading import Lock
from typing import Any

from autotune_lib.gpu import device as devices
from autotune_lib.gpu.arrays import HOST, Library, View, device_of, library_of
from autotune_lib.gpu.bound import Bound
from autotune_lib.gpu.device import Device
from autotune_lib.matrix.csr import Csr
from autotune_lib.matrix.dtypes import NORMAL_RANGE
from autotune_lib.ops import OPERATIONS
from autotune_lib.ops.case import Case
from autotune_lib.ops.dense import DenseOperation
from autotune_lib.ops.operation import Request, Shape
from autotune_lib.ops.resident import on_host
from autotune_lib.runtime import energy_choice, one_offs
from autotune_lib.runtime.dense_plans import DENSE_PLANS
from autotune_lib.runtime.explanation import Explanation
from autotune_lib.runtime.options import Options, current_options
from autotune_lib.runtime.plan import Plan, Prepared, check_library
from autotune_lib.runtime.quick_start import QuickStart
from autotune_lib.runtime.spmv_plan import SpmvPlan
from autotune_lib.runtime.starts import Starter, Structure, refuse_capture
from autotune_lib.runtime.usage import Usage
from autotune_lib.runtime.workload import Choice

_ON_HOST = Explanation("scipy", {}, "host", "the operand is on the host; pass a GPU array to use a GPU kernel")
_NOTHING_TO_DO = Explanation("none", {}, "default", "the result is empty")
_NAMES = {
    name: [operand.name for operand in operation.operands] if isinstance(operation, DenseOperation) else ["x"]
    for name, operation in OPERATIONS.items()
}


class Planner:
    def __init__(self, matrix: Csr, parent: "Planner | None" = None) -> None:
        """`parent` differs only in its values."""
        self.matrix = matrix
        self.structure: Structure = parent.structure if parent else Structure()
        self._by_operands: dict[tuple[Any, ...], Plan] = {}
        self._by_case: dict[tuple[Case, int, Options], Prepared] = {}
        self._fits: dict[str, bool] = {}
        self._listings: dict[tuple[int, str | None], Bound] = {}
        self._starter, self._usage, self._lock = Starter(matrix, self.structure), Usage(matrix), Lock()
        if parent:
            with parent._lock:
                self._starter.inherit(parent._starter)

    def plan(self, op: str, first: Any, *others: Any, reduce: str = "sum") -> Any:
        """The plan of plain calls with these inputs, of which an absent one is None. Its kernel may change."""
        library, options = library_of(first, _NAMES[op][0]), current_options()
        key: tuple[Any, ...] = (op, reduce, options, library.probe(first)[1])
        if others:
            for name, other in zip(_NAMES[op][1:], others, strict=False):
                if other is not None and type(other) is not type(first):
                    check_library(library, other, name)
                key += (None if other is None else library.probe(other)[1],)
        plan = self._by_operands.get(key)
        if plan is None:
            plan = self._by_operands[key] = self._new_plan(op, library, (first, *others), reduce, options)
        return plan

    def fixed_plan(self, op: str, first: Any, *others: Any, reduce: str = "sum") -> Any:
        """A plan that stays with the kernel that is the choice now."""
        library = library_of(first, _NAMES[op][0])
        for name, other in zip(_NAMES[op][1:], others, strict=False):
            if other is not None:
                check_library(library, other, name)
        return self._new_plan(op, library, (first, *others), reduce, current_options(), is_fixed=True)

    def _new_plan(
        self, op: str, library: Library, inputs: Sequence[Any], reduce: str, options: Options, is_fixed: bool = False
    ) -> Plan:
        operation, matrix, names = OPERATIONS[op], self.matrix, _NAMES[op]
        views: list[Any] = [None if array is None else library.view(array) for array in inputs]
        shapes: list[Shape | None] = [view and tuple(view.shape) for view in views]
        dtype = library.dtype_name(views[0].dtype)
        if dtype not in operation.dtypes:
            raise TypeError(f"{names[0]} has dtype {dtype}: convert it to {' or '.join(operation.dtypes)}")

        def prepare(request: Request, result: Shape) -> Prepared:
            request = replace(request, allow_tf32=True) if options.allow_tf32 else request
            case = operation.case(matrix, request)
            if is_fixed:
                one_offs.note_reuse(case, matrix)
            with self._lock:
                prepared = self._prepare(case, library, inputs[0], views[0], 0 in result, options)
                if options.record:
                    self._usage.record(Path(options.record), op, request)
            if is_fixed and prepared.schedule:
                if isinstance(prepared.schedule, QuickStart):
                    prepared.schedule.settle(library.stream(inputs[0], views[0].device))
                return _of_choice(prepared.schedule.choice, case, prepared.device)
            return prepared

        plan: Plan
        if isinstance(operation, DenseOperation):
            request, result = operation.request(matrix, dtype, shapes, reduce), operation.result_shape(matrix, shapes)
            if op == "spmm" and dtype in NORMAL_RANGE:
                is_wide = (
                    library.dtype_name(views[1].dtype) == "float32" if views[1] else not self.fits_values_in(dtype)
                )
                request = replace(request, wide_values=is_wide)
            plan = DENSE_PLANS[op](prepare(request, result), operation, [*shapes, result])
            dtypes = [operand.dtype(plan._case) for operand in operation.operands]
        else:
            shapes, dtypes = [matrix.shape[1:]], [dtype]
            plan = SpmvPlan(prepare(Request(dtype), matrix.shape[:1]), matrix.shape)
        for name, view, shape, wanted in zip(names, views, shapes, dtypes, strict=False):
            if view and shape:
                plan._check(name, library, view, shape, wanted)
        return plan

    def fits_values_in(self, half_dtype: str) -> bool:
        """If not, SpMM in that type keeps them in float32."""
        if half_dtype not in self._fits:
            index = device_of(self.matrix.indptr)
            with nullcontext() if index == HOST else devices.open_device(index).setup():
                self._fits[half_dtype] = self.matrix.fits_values_in(half_dtype)
        return self._fits[half_dtype]

    def listing(self, index: int, stream: int, dtype: str | None = None) -> Bound:
        """Launches `ops.listing.Listing` on that GPU."""
        if (index, dtype) not in self._listings:
            refuse_capture(device := devices.open_device(index), stream, "listing a matrix's entries needs set-up")
            self._listings[index, dtype] = self._starter.listing(device, dtype)
        return self._listings[index, dtype]

    def _prepare(self, case: Case, library: Library, array: Any, view: View, empty: bool, options: Options) -> Prepared:
        key = (case, view.device, options)
        if key in self._by_case:
            return self._by_case[key]
        if view.device == HOST:
            explanation = energy_choice.admitted(_ON_HOST, case, options)
            prepared = Prepared(explanation, case, None, OPERATIONS[case.op].on_host(on_host(self.matrix), case))
        elif empty:
            prepared = Prepared(_NOTHING_TO_DO, case, devices.open_device(view.device), lambda *_: None)
        else:
            prepared = self.on_device(case, view.device, library.stream(array, view.device), options)
        return self._by_case.setdefault(key, prepared)

    def on_device(self, case: Case, index: int, stream: int, options: Options) -> Prepared:
        device = devices.open_device(index)
        start = self._starter.start(device, case, options, stream)
        if isinstance(start, Choice):
            return _of_choice(start, case, device)
        return Prepared(start.choice.explanation, case, device, start.__call__, start)


def _of_choice(choice: Choice, case: Case, device: Device | None) -> Prepared:
    return Prepared(choice.explanation, case, device, choice.bound.__call__)  # quicker to call than the object
