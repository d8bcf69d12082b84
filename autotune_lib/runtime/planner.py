"""Makes the plans of one matrix, or of one kernel on plain arrays, and remembers them."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from threading import Lock
from typing import Any
from weakref import WeakSet

from autotune_lib.gpu import device as devices
from autotune_lib.gpu.arrays import HOST, Library, View, device_of, library_of
from autotune_lib.gpu.device import Device
from autotune_lib.gpu.host import open_host
from autotune_lib.matrix.csr import Array, Csr
from autotune_lib.matrix.dtypes import NORMAL_RANGE
from autotune_lib.ops import OPERATIONS
from autotune_lib.ops.arrays import ArrayOperation
from autotune_lib.ops.case import Case
from autotune_lib.ops.operation import Operation, Shape
from autotune_lib.ops.sparse import Request
from autotune_lib.programs.bound import Bound
from autotune_lib.programs.candidate import Candidate
from autotune_lib.programs.device_matrix import on_host
from autotune_lib.programs.diagonal import inverse_diagonal
from autotune_lib.programs.listing import listing_program
from autotune_lib.programs.problem import Problem
from autotune_lib.programs.program import Program
from autotune_lib.runtime.call_log import CallLog
from autotune_lib.runtime.checks import check_library, check_view, place_name
from autotune_lib.runtime.ladder import Ladder
from autotune_lib.runtime.placement import Placement
from autotune_lib.runtime.plan import Plan
from autotune_lib.selection.choice import ON_THE_HOST, Basis, Choice
from autotune_lib.selection.options import Options, current_options
from autotune_lib.selection.sources import admitted, choose
from autotune_lib.specs.shapes import shapes_of, sizes_of
from autotune_lib.specs.space import Configuration

_NOTHING_TO_DO = Choice(Candidate("none"), Basis.DEFAULT, "the result is empty")
# Limits on what a kernel on plain arrays caches, however many sizes it is called with.
_MOST_PLANS, _MOST_CHOICES, _KEPT_BYTES, _KEPT_WORKSPACES = 256, 2048, 2**25, 4


def _refuse_capture(device: Device, stream: int, what: str) -> None:
    if device.is_capturing(stream):
        raise RuntimeError(
            f"{what}, which cannot happen while a CUDA graph is being captured: "
            "call it, or at.plan, once before the capture"
        )


def _on_the_host(kernel: str, case: Case, options: Options) -> Callable[[], Choice]:
    choice = admitted(replace(ON_THE_HOST, candidate=Candidate(kernel)), case, options)
    return lambda: choice


def _has_no_result(operation: Operation[Any], shapes: Sequence[Shape | None]) -> bool:
    return all(0 in (shapes[place] or (0,)) for place in operation.written)


def _library_of(op: str, inputs: Sequence[Any]) -> Library:
    operands = OPERATIONS[op].arrays
    library = library_of(inputs[0], operands[0].name)
    for operand, array in zip(operands, inputs, strict=False):
        if array is not None:
            check_library(library, array, operand.name)
    return library


class Planner:
    def __init__(self, matrix: Csr, parent: "Planner | None" = None) -> None:
        """`parent` is the planner of a matrix that differs only in its values."""
        self.matrix = matrix
        with parent._lock if parent else nullcontext():
            self._placement: Placement = Placement(matrix, parent._placement if parent else None)
        self._plans: dict[tuple[Any, ...], Plan] = {}
        self._ladders: dict[tuple[Case, int, Options], Ladder] = {}
        self._references: dict[Case, Callable[..., None]] = {}
        self._fits: dict[str, bool] = {}
        self._listings: dict[tuple[int, str | None], Bound] = {}
        self._jacobi: tuple[Any, Array] = None, None
        self._call_log = CallLog(matrix)
        self._lock: Lock = Lock()

    def plan(self, op: str, inputs: Sequence[Any], kind: str, options: Options) -> Plan:
        """Returns the plan for ordinary calls with these inputs, where None is an absent one. Its kernel may change.

        `kind` is the reduction or the score, if the operation has one.
        """
        library = _library_of(op, inputs)
        forms = [None if each is None else library.address_and_form(each)[1] for each in inputs]
        if (plan := self._plans.get(key := (op, kind, options, *forms))) is None:
            plan = self._plans[key] = self._new_plan(op, library, inputs, {"reduce": kind}, options, False)
        return plan

    def fixed_plan(self, op: str, inputs: Sequence[Any], settings: Mapping[str, Any]) -> Plan:
        """Returns a plan whose kernel never changes. The kernel is chosen now, whatever the number of calls."""
        return self._new_plan(op, _library_of(op, inputs), inputs, settings, current_options(), True)

    def prepare(self, op: str, library: Library, views: Sequence[View | None], kind: str, options: Options) -> None:
        """Sets up the kernel for inputs like `views`, which must be valid and on a GPU. Any thread may call this."""
        assert views[0]
        device, request = devices.open_device(views[0].device), self._request(op, library, views, kind, options)
        self.ladder(device, OPERATIONS[op].case(self.matrix, request), options, 0, is_planned=False)

    def _request(self, op: str, library: Library, views: Sequence[Any], kind: str, options: Options) -> Request:
        operation, dtype = OPERATIONS[op], library.dtype_name(views[0].dtype)
        if dtype not in operation.dtypes:
            raise TypeError(
                f"{operation.arrays[0].name} has dtype {dtype}: convert it to {' or '.join(operation.dtypes)}"
            )
        request = operation.request(self.matrix, dtype, [view and tuple(view.shape) for view in views], kind)
        if operation.reads_values and dtype in NORMAL_RANGE:
            is_wide = library.dtype_name(views[1].dtype) == "float32" if views[1] else not self.fits_values_in(dtype)
            request = request._replace(wide_values=is_wide)
        return request._replace(allow_tf32=True) if options.allow_tf32 else request

    def _new_plan(
        self,
        op: str,
        library: Library,
        inputs: Sequence[Any],
        settings: Mapping[str, Any],
        options: Options,
        is_fixed: bool,
    ) -> Plan:
        operation, matrix = OPERATIONS[op], self.matrix
        views: list[Any] = [None if array is None else library.view(array) for array in inputs]
        request, index = self._request(op, library, views, settings.get("reduce", "sum"), options), views[0].device
        given = [view and tuple(view.shape) for view in views]
        shapes = operation.call_shapes(matrix, case := operation.case(matrix, request), given)
        for operand, view, shape in zip(operation.arrays, views, shapes, strict=False):
            if view and shape:
                check_view(operand.name, library, view, shape, operand.dtype_in(case), index)
        self.log(op, request, options)

        numbers = [settings.get(each.name) for each in operation.numbers] if is_fixed else ()
        make = partial(Plan, operation, case, shapes, numbers=numbers)
        if index == HOST:
            if case not in self._references:
                self._references[case] = operation.on_host(on_host(matrix), case)
            return make(None, self._references[case], _on_the_host("scipy", case, options))
        device, stream = devices.open_device(index), library.stream(index)
        if _has_no_result(operation, shapes):
            return make(device, lambda *_: None, lambda: _NOTHING_TO_DO)
        ladder = self.ladder(device, case, options, stream, is_fixed)
        if not is_fixed:
            may_be_vendors = ladder.may_change or ladder.serving[0].candidate.is_vendors
            return make(device, ladder.launch, lambda: ladder.serving[0], may_be_vendors)
        ladder.catch_up(stream)
        choice, bound = ladder.serving
        return make(device, bound.__call__, lambda: choice, choice.candidate.is_vendors)

    def log(self, op: str, request: Request, options: Options) -> None:
        if options.record:
            with self._lock:
                self._call_log.add(Path(options.record), op, request)

    def ladder(
        self, device: Device, case: Case, options: Options, stream: int, is_planned: bool, narrows: bool = False
    ) -> Ladder:
        # Look without the lock first, since another thread may hold it while compiling.
        if known := self._ladders.get(key := (case, device.gpu.index, options)):
            return known
        with self._lock:
            if key not in self._ladders:
                _refuse_capture(device, stream, f"the first {case.dtype} {case.op} on a matrix sets its kernel up")
                (ladder := Ladder(self._placement, device, case, options)).start(stream, is_planned, narrows)
                self._ladders[key] = ladder
            return self._ladders[key]

    def fits_values_in(self, half_dtype: str) -> bool:
        """Whether the matrix's values fit in `half_dtype`. If not, SpMM in that type keeps them in float32."""
        if half_dtype not in self._fits:
            index = device_of(self.matrix.indptr)
            with nullcontext() if index == HOST else devices.open_device(index).setup():
                self._fits[half_dtype] = self.matrix.fits_values_in(half_dtype)
        return self._fits[half_dtype]

    def inverse_diagonal(self, device: Device, dtype: str, shift: float | None) -> Array:
        """Returns the Jacobi preconditioner from `programs.diagonal`. The last result is cached."""
        if (known := self._jacobi)[0] != (key := (device, dtype, shift)):
            with device.setup():
                known = self._jacobi = key, inverse_diagonal(self._placement.device_matrix(device), dtype, shift)
        return known[1]

    def listing(self, index: int, stream: int, dtype: str | None = None) -> Bound:
        """Returns a `Bound` that copies the matrix's entries into the caller's arrays on GPU `index`."""
        if (index, dtype) not in self._listings:
            _refuse_capture(device := devices.open_device(index), stream, "listing a matrix's entries needs set-up")
            with device.setup():
                self._listings[index, dtype] = Bound(
                    device, listing_program(self._placement.device_matrix(device), dtype)
                )
        return self._listings[index, dtype]


_planners_in_c = WeakSet["ArrayPlanner"]()


def _drop_workspaces() -> None:
    """Drops the workspaces of C kernels in a forked child, since another thread may have left one locked and dirty."""
    for planner in _planners_in_c:
        planner.trim(-1)


os.register_at_fork(after_in_child=_drop_workspaces)


class ArrayPlanner:
    def __init__(self, operation: ArrayOperation) -> None:
        self.operation = operation
        self._plans: dict[tuple[Any, ...], Plan] = {}
        self._bounds: dict[tuple[Any, ...], Bound] = {}  # each has a workspace, shared by all layouts of the same sizes
        self._chosen: dict[tuple[Any, ...], tuple[Choice, Program]] = {}  # these hold no GPU memory
        if operation.spec.file.is_c:
            _planners_in_c.add(self)

    def trim(self, most_bytes: int) -> None:
        """Drops all plans if there are too many, or their workspaces exceed `most_bytes`. Remaking one is quick."""
        if (
            len(self._plans) >= _MOST_PLANS
            or sum(each.size_bytes for each in self._bounds.copy().values()) > most_bytes
        ):
            self._plans, self._bounds = {}, {}

    def plan(self, arrays: Sequence[Any], named_sizes: Mapping[str, int]) -> Plan:
        """Returns the plan for `arrays`, where an omitted output is None. `named_sizes` are sizes passed by name."""
        operation, options = self.operation, current_options()
        given = {each.name: array for each, array in zip(operation.arrays, arrays, strict=True) if array is not None}
        if not given:
            raise TypeError(f"{operation.name} needs an array to tell its sizes: pass {operation.spec.file.written[0]}")
        name, first = next(iter(given.items()))
        (library := library_of(first, name)).check_untraced()
        for name, array in given.items():
            check_library(library, array, name)
        key = (
            options,
            library,
            *named_sizes.items(),
            *((name, library.address_and_form(array)[1]) for name, array in given.items()),
        )
        if (plan := self._plans.get(key)) is None:
            plan = self._new_plan(library, given, named_sizes, options)
            self._plans[key] = plan
        return plan

    def _new_plan(
        self, library: Library, given: Mapping[str, Any], named_sizes: Mapping[str, int], options: Options
    ) -> Plan:
        operation, file = self.operation, self.operation.spec.file
        views = {name: library.view(array) for name, array in given.items()}
        sizes = sizes_of(file, {name: tuple(view.shape) for name, view in views.items()}, named_sizes)
        lead, first = next((name for name in views if not file.operands[name].dtype), None), next(iter(views))
        dtype, index = library.dtype_name(views[lead].dtype) if lead else file.dtypes[0], views[first].device
        if dtype not in file.dtypes:
            raise TypeError(f"{lead} has dtype {dtype}: convert it to {' or '.join(file.dtypes)}")
        if file.is_c and index != HOST:
            raise ValueError(f"{first} is on {place_name(index)}, but {file.name} is in C: pass arrays on the host")
        case = operation.case(dtype)
        self.trim(sys.maxsize)

        def checked_shapes(configuration: Configuration) -> list[Shape]:
            shapes = shapes_of(file, sizes, configuration)
            for operand in (each for each in operation.arrays if each.name in views):
                check_view(
                    operand.name, library, views[operand.name], shapes[operand.name], operand.dtype_in(case), index
                )
            return list(shapes.values())

        make = partial(Plan, operation, case)
        if not file.shaping and _has_no_result(operation, shapes := checked_shapes({})):
            return make(
                shapes, None if index == HOST else devices.open_device(index), lambda *_: None, lambda: _NOTHING_TO_DO
            )
        if index == HOST and not file.is_c:
            shapes = checked_shapes(operation.host_configuration(sizes, case))
            return make(shapes, None, operation.on_host(sizes, case), _on_the_host("reference", case, options))
        device = open_host() if file.is_c else devices.open_device(index)
        if (chosen := self._chosen.pop(key := (options, index, dtype, *sizes.values()), None)) is None:
            if not file.is_c and device.is_capturing(library.stream(index)):
                raise RuntimeError(f"the first call of {file.name} compiles it: make one before capturing a CUDA graph")
            with device.setup():
                choice, bound = choose(Problem.of_arrays(device, operation.spec, dtype, sizes), options)
        else:
            choice, bound = chosen[0], self._bounds.get(key) or Bound(device, chosen[1])
        self.trim(max(_KEPT_BYTES, _KEPT_WORKSPACES * bound.size_bytes))
        self._bounds[key], self._chosen[key] = bound, (choice, bound.program)
        for oldest in list(self._chosen)[:-_MOST_CHOICES]:
            self._chosen.pop(oldest, None)
        return make(checked_shapes(choice.candidate.parameters), device, bound.__call__, lambda: choice)
