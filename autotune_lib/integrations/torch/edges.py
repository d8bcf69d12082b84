"""Runs the general kernels on a graph's grouped edges, which lie in torch's own memory.

Building a matrix and its plans would take the host longer than a training step on a mini-batch. So all graphs share
these launchers, and a new graph costs one allocation and one launch.
"""

from collections.abc import Hashable, Sequence
from functools import partial
from operator import attrgetter
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from autotune_lib.api.stored_matrix import state_of_grouped
from autotune_lib.gpu.arrays import Library, View, library_of
from autotune_lib.gpu.device import Device
from autotune_lib.matrix.dtypes import NORMAL_RANGE, packed_stride
from autotune_lib.ops import OPERATIONS
from autotune_lib.ops.case import Case
from autotune_lib.ops.sparse import MATRIX_AXES
from autotune_lib.programs.general import shared_launch
from autotune_lib.programs.grouping import Layout
from autotune_lib.runtime.ladder import starts_at_the_bottom
from autotune_lib.runtime.state import MatrixState
from autotune_lib.selection.background import later
from autotune_lib.selection.options import Options

MOST_GROUPED_EDGES = 8_000_000  # with more, a hub row, which gets only one team of tasks, could take too long
_ALIGNMENT, _LARGEST = 16, torch.finfo(torch.float32).max
_form_of = attrgetter("shape", "dtype", "device", "layout")

Form = tuple[Any, tuple[int, ...], torch.dtype]  # the first axis ("rows", "cols", "nnz" or a length), the others, dtype


class Call:
    """The facts about a call that depend on its operands' dtypes and feature sizes, but not on the graph."""

    def __init__(self, op: str, kind: str, inputs: Sequence[Any], has_weights: bool, sizes: dict[Any, int]) -> None:
        """With `has_weights`, the second input is the graph's own weights. Invalid inputs raise a ValueError."""
        operation, given = OPERATIONS[op], [None if each is None else tuple(each.shape) for each in inputs]
        matrix: Any = SimpleNamespace(shape=(sizes["rows"], sizes["cols"]), nnz=sizes["nnz"], values=None)
        dtypes: list[Any] = [None if each is None else str(each.dtype).removeprefix("torch.") for each in inputs]
        if dtypes[0] not in operation.dtypes:
            raise ValueError(dtypes[0])
        request = operation.request(matrix, dtypes[0], given, kind)
        if operation.reads_values and dtypes[0] in NORMAL_RANGE and dtypes[1] == "float32":
            request = request._replace(wide_values=True)
        case, count = operation.case(matrix, request), len(inputs)
        operands = list(zip(operation.arrays, shapes := operation.call_shapes(matrix, case, given), strict=True))
        if shapes[:count] != given or [shape and each.dtype_in(case) for each, shape in operands[:count]] != dtypes:
            raise ValueError(given)
        forms: list[Any] = [
            shape
            and (each.axes[0] if each.axes[0] in MATRIX_AXES else shape[0], shape[1:], _dtype(each.dtype_in(case)))
            for each, shape in operands
        ]
        self.op, self.kind, self.case, self.has_weights = op, kind, case, has_weights
        self.inputs: list[Form | None] = forms[:count]
        self.outputs: list[Form | None] = forms[count:]
        self.is_per_entry = sum(form[0] == "nnz" for form in forms if form) > has_weights
        self.strides = [packed_stride(at, each.dtype_in(case)) if at else 0 for each, at in operands if each.has_stride]
        self.defaults = operation.default_numbers(case)
        # The launches of its backward pass, and whether each takes the transpose.
        self.backward: list[tuple[Case, bool]] = [
            (OPERATIONS[each.op].case(matrix, each.request), each.is_transposed) for each in operation.backward(request)
        ]

    def views(self, sizes: dict[Any, int], index: int) -> list[View | None]:
        """Describes the inputs that a plan for this call takes on GPU `index`."""
        forms = [None if place == 1 and self.has_weights else form for place, form in enumerate(self.inputs)]
        return [form and View(0, (_length(form, sizes), *form[1]), form[2], index, ()) for form in forms]


def _length(form: Form, sizes: dict[Any, Any]) -> Any:
    return sizes.get(form[0], form[0])


def _dtype(name: str) -> torch.dtype:
    return getattr(torch, name)


_calls: dict[Hashable, Call] = {}


def may_stay_grouped(options: Options) -> bool:
    """Whether the options allow a new graph's calls to run on its grouped edges."""
    return starts_at_the_bottom(options) and not options.record


def sizes_of(layout: Layout, is_transposed: bool) -> dict[Any, int]:
    return {"rows": layout.shape[is_transposed], "cols": layout.shape[not is_transposed], "nnz": layout.entries}


class SizedCall:
    """A valid call on graphs of one layout."""

    def __init__(self, call: Call, device: Device, layout: Layout, is_transposed: bool) -> None:
        self.call, self.sizes, self.side = call, sizes_of(layout, is_transposed), layout.sides[is_transposed]
        self.outputs = [form and ((_length(form, self.sizes), *form[1]), form[2]) for form in call.outputs]
        self.launch_for = partial(shared_launch, device, call.case, layout.tasks[is_transposed])
        self.launch = self.launch_for(False)


class Prepared(NamedTuple):
    sized: SizedCall
    inputs: list[Any]  # packed and aligned, with the graph's own weights if the call takes those


class Edges:
    def __init__(self, device: Device, layout: Layout, memory: Tensor, may_be_skipped: bool = False) -> None:
        """`memory` is the words that `Grouping` has filled, or a view of their beginning.

        With `may_be_skipped`, they hold only the header and the divisors if the edges are those of a known graph.
        """
        self.device, self.layout, self.memory, self._may_be_skipped = device, layout, memory, may_be_skipped
        self.library: Library = library_of(memory, "edges")

    @property
    def stream(self) -> int:
        return self.library.stream(self.device.gpu.index)

    def words(self, first: int, count: int) -> Tensor:
        return self.memory.as_strided((count,), (1,), first)

    def divisors(self, is_transposed: bool) -> Tensor:
        """Each row's number of entries, or 1, as a float."""
        shape, first = self.layout.shape, self.layout.offsets.divisors
        return self.words(first + shape[0] * is_transposed, shape[is_transposed]).view(torch.float32)

    def state(self) -> MatrixState:
        return state_of_grouped(self.layout, self.words(0, self.layout.offsets.end))

    def ids(self) -> tuple[Tensor, Tensor] | None:
        """The rows and the columns of the entries in their order, or None if only a wait for the GPU could tell."""
        if self._may_be_skipped or not self.layout.is_exact:
            return None
        at, count = self.layout.offsets, self.layout.entries
        order, others = (self.words(first, 2 * count).view(2, count).long() for first in (at.order, at.columns))
        columns, rows = torch.empty_like(others).scatter_(1, order, others)
        return rows, columns

    def _weights(self, like: Tensor) -> Tensor:
        layout = self.layout
        weights = self.words(layout.offsets.weights, layout.weight_words).view(_dtype(layout.weight_dtype))
        return weights.to(torch.promote_types(like.dtype, torch.float32))

    def prepared(
        self, op: str, given: Sequence[Any], numbers: Sequence[Any], kind: str, is_transposed: bool
    ) -> Prepared | None:
        """Checks a call on plain tensors. Returns None if it is invalid or needs a plan, which then raises or runs."""
        layout, inputs, has_weights = self.layout, given, False
        if layout.kind.weights and OPERATIONS[op].reads_values:
            if len(given) == 1:  # SpMV has no operand that could take the weights
                return None
            if has_weights := given[1] is None:
                inputs = [given[0], self._weights(given[0]), *given[2:]]
        forms = [None if each is None else _form_of(each) for each in inputs]
        key = (op, kind, is_transposed, has_weights, self.device, *forms)
        if (sized := layout.checked_calls.get(key)) is None:
            if (sized := self._sized(op, kind, inputs, has_weights, is_transposed)) is None:
                return None
            layout.checked_calls[key] = sized
        for number in numbers:
            if number is not None and not abs(number) <= _LARGEST:
                return None
        packed = list(inputs)
        for place, each in enumerate(inputs):
            if each is not None and (not each.is_contiguous() or each.data_ptr() % _ALIGNMENT):
                packed[place] = self.library.contiguous(each)
        return Prepared(sized, packed)

    def _sized(self, op: str, kind: str, inputs: Sequence[Any], has_weights: bool, is_transposed: bool) -> Any:
        layout, sizes, place = self.layout, sizes_of(self.layout, is_transposed), self.memory.device
        forms = [None if each is None else (each.dtype, each.layout, each.shape[1:], each.dim()) for each in inputs]
        if not (call := _calls.get(key := (op, kind, has_weights, *forms))):
            try:
                call = _calls[key] = Call(op, kind, inputs, has_weights, sizes)
            except ValueError:
                return None
            for case, is_flipped in call.backward if inputs[0].requires_grad else ():
                later(shared_launch, self.device, case, layout.tasks[is_transposed != is_flipped], False)
        if call.is_per_entry and not layout.is_exact:
            return None
        for each, form in zip(inputs, call.inputs, strict=True):
            if form and (each.shape[0] != _length(form, sizes) or each.device != place):
                return None
        return sized if (sized := SizedCall(call, self.device, layout, is_transposed)).launch else None

    def run(self, prepared: Prepared, numbers: Sequence[Any], results: Any = None) -> Any:
        """Returns the call's results.

        `results` are those of a plan for the known graph. The kernel then replaces them, unless these are its edges.
        """
        (sized, inputs), memory = prepared, self.memory
        if results is None:
            launch = sized.launch
            outputs = [form and memory.new_empty(form[0], dtype=form[1]) for form in sized.outputs]
        else:
            launch, outputs = sized.launch_for(True), [results] if len(sized.outputs) == 1 else results
        if None in numbers:
            pairs = zip(numbers, sized.call.defaults, strict=True)
            numbers = [default if each is None else each for each, default in pairs]
        assert launch
        launch(
            self.library.stream(self.device.gpu.index),
            *map(memory.data_ptr().__add__, sized.side),
            *[0 if each is None else each.data_ptr() for each in (*inputs, *outputs)],
            *sized.call.strides,
            *numbers,
        )
        return outputs[0] if len(outputs) == 1 else tuple(outputs)
