"""Makes the plans and ladders of a matrix, which its state remembers."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from autotune_lib.gpu import device as devices
from autotune_lib.gpu.arrays import HOST, Library, View, library_of
from autotune_lib.gpu.device import Device
from autotune_lib.matrix.dtypes import NORMAL_RANGE
from autotune_lib.ops import OPERATIONS
from autotune_lib.ops.case import Case
from autotune_lib.ops.sparse import Request
from autotune_lib.programs.device_matrix import on_host
from autotune_lib.runtime.checks import check_library, check_view, refuse_capture
from autotune_lib.runtime.ladder import Ladder
from autotune_lib.runtime.plan import NOTHING_TO_DO, Plan, has_no_result, on_the_host
from autotune_lib.runtime.state import MatrixState
from autotune_lib.selection.options import Options, current_options


def _library_of(op: str, inputs: Sequence[Any]) -> Library:
    operands = OPERATIONS[op].arrays
    library = library_of(inputs[0], operands[0].name)
    for operand, array in zip(operands, inputs, strict=False):
        if array is not None:
            check_library(library, array, operand.name)
    return library


def plan_for(state: MatrixState, op: str, inputs: Sequence[Any], kind: str, options: Options) -> Plan:
    """Returns the plan for ordinary calls with these inputs, where None is an absent one. Its kernel may change.

    `kind` is the reduction or the score, if the operation has one.
    """
    library = _library_of(op, inputs)
    forms = [None if each is None else library.address_and_form(each)[1] for each in inputs]
    if (plan := state.plans.get(key := (op, kind, options, *forms))) is None:
        plan = state.plans[key] = _new_plan(state, op, library, inputs, {"reduce": kind}, options, False)
    return plan


def fixed_plan(state: MatrixState, op: str, inputs: Sequence[Any], settings: Mapping[str, Any]) -> Plan:
    """Returns a plan whose kernel never changes. The kernel is chosen now, whatever the number of calls."""
    return _new_plan(state, op, _library_of(op, inputs), inputs, settings, current_options(), True)


def prepare(
    state: MatrixState, op: str, library: Library, views: Sequence[View | None], kind: str, options: Options
) -> None:
    """Sets up the kernel for inputs like `views`, which must be valid and on a GPU. Any thread may call this."""
    assert views[0]
    device, request = devices.open_device(views[0].device), _request(state, op, library, views, kind, options)
    ladder_for(state, device, OPERATIONS[op].case(state.matrix, request), options, 0, is_planned=False)


def _request(
    state: MatrixState, op: str, library: Library, views: Sequence[Any], kind: str, options: Options
) -> Request:
    operation, dtype = OPERATIONS[op], library.dtype_name(views[0].dtype)
    if dtype not in operation.dtypes:
        raise TypeError(f"{operation.arrays[0].name} has dtype {dtype}: convert it to {' or '.join(operation.dtypes)}")
    request = operation.request(state.matrix, dtype, [view and tuple(view.shape) for view in views], kind)
    if operation.reads_values and dtype in NORMAL_RANGE:
        is_wide = library.dtype_name(views[1].dtype) == "float32" if views[1] else not state.fits_values_in(dtype)
        request = request._replace(wide_values=is_wide)
    return request._replace(allow_tf32=True) if options.allow_tf32 else request


def _new_plan(
    state: MatrixState,
    op: str,
    library: Library,
    inputs: Sequence[Any],
    settings: Mapping[str, Any],
    options: Options,
    is_fixed: bool,
) -> Plan:
    operation, matrix = OPERATIONS[op], state.matrix
    views: list[Any] = [None if array is None else library.view(array) for array in inputs]
    request, index = _request(state, op, library, views, settings.get("reduce", "sum"), options), views[0].device
    given = [view and tuple(view.shape) for view in views]
    shapes = operation.call_shapes(matrix, case := operation.case(matrix, request), given)
    for operand, view, shape in zip(operation.arrays, views, shapes, strict=False):
        if view and shape:
            check_view(operand.name, library, view, shape, operand.dtype_in(case), index)
    state.log(op, request, options)

    numbers = [settings.get(each.name) for each in operation.numbers] if is_fixed else ()
    make = partial(Plan, operation, case, shapes, numbers=numbers)
    if index == HOST:
        if case not in state.references:
            state.references[case] = operation.on_host(on_host(matrix), case)
        return make(None, state.references[case], on_the_host("scipy", case, options))
    device, stream = devices.open_device(index), library.stream(index)
    if has_no_result(operation, shapes):
        return make(device, lambda *_: None, lambda: NOTHING_TO_DO)
    ladder = ladder_for(state, device, case, options, stream, is_fixed)
    if not is_fixed:
        may_be_vendors = ladder.may_change or ladder.serving[0].candidate.is_vendors
        return make(device, ladder.launch, lambda: ladder.serving[0], may_be_vendors)
    ladder.catch_up(stream)
    choice, bound = ladder.serving
    return make(device, bound.__call__, lambda: choice, choice.candidate.is_vendors)


def ladder_for(
    state: MatrixState,
    device: Device,
    case: Case,
    options: Options,
    stream: int,
    is_planned: bool,
    narrows: bool = False,
) -> Ladder:
    if state.twin and case.op in ("spmv", "spmm") and not (case.has("given") or case.has("wide")):
        state = state.twin  # the call has no array in the entries' order
    # Look without the lock first, since another thread may hold it while compiling.
    if known := state.ladders.get(key := (case, device.gpu.index, options)):
        return known
    with state.lock:
        if key not in state.ladders:
            refuse_capture(device, stream, f"the first {case.dtype} {case.op} on a matrix sets its kernel up")
            (ladder := Ladder(state.placement, device, case, options)).start(stream, is_planned, narrows)
            state.ladders[key] = ladder
        return state.ladders[key]
