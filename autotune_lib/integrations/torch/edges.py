"""Runs calls on a validated copy of a torch graph's edges, until enough calls justify a matrix and its plans.

Building those would take the host longer than a training step on a mini-batch. So the edges are only grouped, in
torch's own memory, and the general kernels run on them through launchers that all such graphs share.
"""

from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from autotune_lib.api.stored_matrix import MatrixRef
from autotune_lib.gpu import device as devices
from autotune_lib.gpu.arrays import HOST, library_of
from autotune_lib.integrations.torch.operator import are_plain
from autotune_lib.matrix.dtypes import packed_stride
from autotune_lib.ops import OPERATIONS
from autotune_lib.ops.case import Case
from autotune_lib.ops.sparse import MATRIX_AXES
from autotune_lib.programs.general import shared_launch
from autotune_lib.programs.quick_formats import BLOCK_SIZE, SHORT_ROW, TEAM
from autotune_lib.programs.setup_kernels import stream_kernel
from autotune_lib.runtime.ladder import starts_at_the_bottom
from autotune_lib.selection.background import later
from autotune_lib.selection.options import Options, current_options

_CALLS_BEFORE_SORTING = 64
_MOST_EDGES = 8_000_000  # with more edges a hub row, which gets only one team of tasks, could take too long
_BLOCKS_EACH, _FINDINGS, _ALIGNMENT = 8, 3, 16
_IDS, _COLUMNS, _ORDER, _WEIGHTS = 0, 2, 3, 4  # the parts of cuda/setup/group_edges.cu
_LARGEST = torch.finfo(torch.float32).max


class _Call(NamedTuple):
    """The facts about a call that depend on its operands' dtypes and feature sizes, but not on the graph."""

    case: Case
    inputs: list[Any]  # each input's first axis: "rows", "cols", "nnz" or a fixed length
    outputs: list[tuple[Any, tuple[int, ...], torch.dtype] | None]
    strides: list[int]
    defaults: Sequence[Any]
    backward: list[tuple[Case, bool]]  # the launches of its backward pass, and whether each takes the transpose


_calls: dict[Hashable, _Call] = {}


def _learned(op: str, kind: str, inputs: Sequence[Any], sizes: dict[Any, int]) -> _Call | None:
    """Works out the `_Call` for these inputs. Returns None for invalid ones, for which a plan then raises the error."""
    operation, given = OPERATIONS[op], [None if each is None else tuple(each.shape) for each in inputs]
    matrix: Any = SimpleNamespace(shape=(sizes["rows"], sizes["cols"]), nnz=sizes["nnz"], values=None)
    dtypes = [None if each is None else str(each.dtype).removeprefix("torch.") for each in inputs]
    if dtypes[0] not in operation.dtypes:
        return None
    try:
        case = operation.case(matrix, request := operation.request(matrix, dtypes[0], given, kind))
    except ValueError:
        return None
    shapes, count = operation.call_shapes(matrix, case, given), len(inputs)
    operands = list(zip(operation.arrays, shapes, strict=True))
    if shapes[:count] != given or [shape and each.dtype_in(case) for each, shape in operands[:count]] != dtypes:
        return None
    forms: list[Any] = [
        shape
        and (each.axes[0] if each.axes[0] in MATRIX_AXES else shape[0], shape[1:], getattr(torch, each.dtype_in(case)))
        for each, shape in operands
    ]
    strides = [packed_stride(shape, each.dtype_in(case)) if shape else 0 for each, shape in operands if each.has_stride]
    backward = [
        (OPERATIONS[each.op].case(matrix, each.request), each.is_transposed) for each in operation.backward(request)
    ]
    along = [form and form[0] for form in forms[:count]]
    return _Call(case, along, forms[count:], strides, operation.default_numbers(case), backward)


def may_stay_unsorted(options: Options) -> bool:
    return starts_at_the_bottom(options) and not options.record


def _capacity(tasks: int) -> int:
    """Rounds a number of tasks up, so that a few launchers serve every graph."""
    step = max(BLOCK_SIZE, 1 << tasks.bit_length() >> 3)
    return -(-tasks // step) * step


class Edges:
    def __init__(self, index: int, rows: Tensor, cols: Tensor, values: Tensor | None, shape: tuple[int, int]) -> None:
        self.shape, self.nnz, self._calls, self._is_weighted = shape, (nnz := rows.shape[0]), 0, values is not None
        self._device, self._library, self.place = devices.open_device(index), library_of(rows, "rows"), rows.device
        # The kinds of call that have no plan yet. A graph capture cannot make one, so they keep the edges alive.
        self.uses: set[Hashable] = set()
        self.is_superseded = False  # once the program has asked for the matrix itself
        self._preparing: dict[Hashable, Future[None]] = {}  # the plans that other threads are setting up
        room, nodes = nnz // (SHORT_ROW + 1) * TEAM, shape[0] + shape[1]
        self._tasks = _capacity(room + shape[0]), _capacity(room + shape[1])
        self._first_part, stream = 4 * sum(self._tasks), self._library.stream(index)
        launch = stream_kernel(self._device, "group_edges", _BLOCKS_EACH * self._device.gpu.multiprocessors, 11, 6, "")
        weights = (0, 0) if values is None else (values.stride(0), values.data_ptr())
        sizes = (nnz, *shape, rows.stride(0), cols.stride(0), weights[0], SHORT_ROW, TEAM, room, *self._tasks)
        with self._device.current():  # inside this block, waiting invalidates no other thread's capture
            self._memory = rows.new_empty(self._first_part + (2 * _WEIGHTS + 1) * nnz, dtype=torch.int32)
            self._counts = self._memory.new_zeros(1 + nodes + _FINDINGS)
            given = (stream, *sizes, rows.data_ptr(), cols.data_ptr(), weights[1], self._counts.data_ptr())
            launch(*given, 0, self._memory.data_ptr())
            self._starts = self._counts.cumsum(0, dtype=torch.int32)
            launch(*given, self._starts.data_ptr(), self._memory.data_ptr())
            self.is_valid = not self._counts[-_FINDINGS].item()  # which also waits for the launches
        self._streams = {stream}

    def _part(self, which: int, length: int) -> Tensor:
        return self._memory.narrow(0, self._first_part + 2 * which * self.nnz, length)

    @property
    def ids(self) -> Tensor:
        return self._part(_IDS, 2 * self.nnz).view(2, -1)

    @property
    def values(self) -> Tensor | None:
        return self._part(_WEIGHTS, self.nnz).view(torch.float32) if self._is_weighted else None

    def divisors(self, is_transposed: bool) -> Tensor:
        """Each row's number of entries, or 1, as a float."""
        self._hold()
        return self._counts.view(torch.float32).narrow(0, 1 + self.shape[0] * is_transposed, self.shape[is_transposed])

    def _hold(self) -> int:
        """Keeps the edges' memory alive for later work on the current stream, and returns that stream."""
        self._device.keep_for_capture(stream := self._library.stream(self._device.gpu.index), self)
        if stream not in self._streams:
            self._streams.add(stream)
            for each in (self._memory, self._counts, self._starts):
                each.record_stream(torch.cuda.current_stream(self._device.gpu.index))
        return stream

    def _takes(self, use: Hashable, prepare_plan: Callable[[], Future[None]]) -> bool:
        """Whether the edges serve this call. Once a plan is due, they serve until another thread has prepared it."""
        self._calls += 1
        if self._calls < _CALLS_BEFORE_SORTING and not self.is_superseded:
            self.uses.add(use)
            return True
        if self._device.is_capturing(self._library.stream(self._device.gpu.index)):
            return use in self.uses or not self.is_superseded
        if use in self.uses and not self.is_superseded:
            preparing = self._preparing.get(use) or self._preparing.setdefault(use, prepare_plan())
            if not preparing.done():
                return True
        self._preparing.pop(use, None)  # if preparing failed, the call's own planning raises the same error
        self.uses.discard(use)
        return False

    def _call_of(self, key: Hashable, matrix: MatrixRef, op: str, kind: str, inputs: Sequence[Any]) -> _Call | None:
        """Caches a kind of call that no graph has had yet, and compiles its backward pass in the background."""
        if not (call := _learned(op, kind, inputs, {"rows": matrix.rows, "cols": matrix.cols, "nnz": self.nnz})):
            return None
        for case, is_flipped in call.backward if inputs[0].requires_grad and not self._is_weighted else ():
            later(shared_launch, self._device, case, self._tasks[matrix.is_transposed != is_flipped])
        return _calls.setdefault(key, call)

    def run(self, matrix: MatrixRef, op: str, given: Sequence[Any], numbers: Sequence[Any], kind: str) -> Any:
        """Runs the operation on its inputs `given`. Returns the results, or None if the call needs a plan."""
        (stored, is_transposed, options), inputs = matrix, given
        if not (isinstance(given[0], Tensor) and are_plain(*given) and may_stay_unsorted(options)):
            return None
        if self._is_weighted and OPERATIONS[op].reads_values:
            if len(inputs) == 1:  # SpMV has no operand that could take the weights
                return None
            inputs = [inputs[0], self.values if inputs[1] is None else inputs[1], *inputs[2:]]
        sizes = {"rows": self.shape[is_transposed], "cols": self.shape[not is_transposed], "nnz": self.nnz}
        forms = [None if each is None else (each.dtype, each.layout, each.shape[1:], each.dim()) for each in inputs]
        if not (call := _calls.get(key := (op, kind, *forms)) or self._call_of(key, matrix, op, kind, inputs)):
            return None
        for each, axis in zip(inputs, call.inputs, strict=True):
            if each is not None and (each.shape[0] != sizes.get(axis, axis) or each.device != self.place):
                return None
        for number in numbers:
            if number is not None and not abs(number) <= _LARGEST:
                return None

        def prepare_plan() -> Future[None]:
            views = [None if each is None else self._library.view(each) for each in given]
            return later(lambda: stored.built_planner(is_transposed).prepare(op, self._library, views, kind, options))

        tasks, memory = self._tasks[is_transposed], self._memory
        launch = shared_launch(self._device, call.case, tasks)
        if not launch or not self._takes((key, given[-1] is None, is_transposed), prepare_plan):
            return None

        inputs = [
            each
            if each is None or (each.is_contiguous() and not each.data_ptr() % _ALIGNMENT)
            else self._library.contiguous(each)
            for each in inputs
        ]
        outputs = [form and memory.new_empty((sizes[form[0]], *form[1]), dtype=form[2]) for form in call.outputs]
        parts, part_bytes = memory.data_ptr() + 4 * self._first_part, 8 * self.nnz
        launch(
            self._hold(),
            memory.data_ptr() + 16 * self._tasks[0] * is_transposed,
            self._starts.data_ptr() + 4 * self.shape[0] * is_transposed,
            parts + _COLUMNS * part_bytes,
            parts + _ORDER * part_bytes,
            *[0 if each is None else each.data_ptr() for each in (*inputs, *outputs)],
            *call.strides,
            *[default if each is None else each for each, default in zip(numbers, call.defaults, strict=True)],
        )
        return outputs[0] if len(outputs) == 1 else tuple(outputs)


def unsorted(rows: Any, cols: Any, values: Any, shape: tuple[int, int]) -> Edges | None:
    """Returns the graph as `Edges`, or None if the input is unusual or invalid and needs the full conversion."""
    for each, dtype in ((rows, torch.int64), (cols, torch.int64), *[(values, torch.float32)] * (values is not None)):
        if not (isinstance(each, Tensor) and are_plain(each) and each.dtype is dtype and each.dim() == 1):
            return None
        if each.shape != rows.shape or each.device != rows.device:
            return None
    if (index := library_of(rows, "edges").view(rows).device) == HOST or not may_stay_unsorted(current_options()):
        return None
    if not rows.shape[0] or max(*shape, rows.shape[0]) > _MOST_EDGES:
        return None
    if devices.open_device(index).is_capturing(library_of(rows, "rows").stream(index)):
        return None
    edges = Edges(index, rows, cols, values, shape)
    return edges if edges.is_valid else None
