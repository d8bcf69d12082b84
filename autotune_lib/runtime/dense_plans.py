"""The operands of SpMM, SDDMM, softmax and attention.

An operand that is misaligned, or whose rows are not packed, goes through a copy. One kernel then serves every layout,
so a plan gives the same bits for all of them.
"""

import copy
from collections.abc import Hashable, Sequence
from typing import Any, Self

from autotune_lib.gpu import cusparse
from autotune_lib.gpu.arrays import Library, library_of
from autotune_lib.gpu.foreign_context import borrowed
from autotune_lib.matrix.dtypes import BYTES
from autotune_lib.ops.dense import DenseOperation
from autotune_lib.ops.operation import Shape
from autotune_lib.runtime.layout import Layout, layout_of, overlap
from autotune_lib.runtime.plan import Plan, Prepared, check_library


class DensePlan(Plan):
    def __init__(self, prepared: Prepared, operation: DenseOperation, shapes: Sequence[Shape | None]) -> None:
        """`shapes` has one for each operand, or None for one that is absent."""
        super().__init__(prepared)
        self._operands, self._shapes = operation.operands, shapes
        self._scalars = operation.default_scalars(self._case)
        self._dtypes, self._load_bytes = [each.dtype(self._case) for each in self._operands], self._case.load_bytes
        may_be_vendors = self._schedule or self.explanation._candidate.is_vendors
        least = cusparse.ALIGNMENT if may_be_vendors else 1
        self._alignments = [
            max(least, self._load_bytes if operand.is_dense else BYTES[dtype])
            for operand, dtype in zip(self._operands, self._dtypes, strict=True)
        ]
        self._layouts: dict[tuple[int, Hashable], Layout] = {}  # of the forms that have passed the checks

    def _locate(self, index: int, library: Library, array: Any) -> tuple[int, Layout]:
        address, form = library.probe(array)
        layout = self._layouts.get((index, form))
        if layout is None:
            operand, view = self._operands[index], library.view(array)
            self._check(operand.name, library, view, self._shapes[index] or (), self._dtypes[index])
            layout = layout_of(view, BYTES[self._dtypes[index]], self._load_bytes, operand.is_dense)
            self._layouts[index, form] = layout
        return address, layout

    def _call(self, inputs: tuple[Any, ...], out: Any, scalars: Sequence[float] = ()) -> Any:
        first, last = inputs[0], len(inputs)
        library = library_of(first, self._operands[0].name)
        library.check_untraced()
        arrays, places = [*inputs, out], {}
        for index, (operand, shape, array) in enumerate(zip(self._operands, self._shapes, arrays, strict=True)):
            if index < last and (array is None) != (shape is None):
                made = "with" if array is None else "without"
                raise ValueError(f"this plan was made {made} {operand.name}: make another with at.plan")
            if array is not None:
                if type(array) is not type(first):
                    check_library(library, array, operand.name)
                places[index] = self._locate(index, library, array)
        if out is None:
            out = arrays[last] = library.empty(first, self._shapes[last] or ())
            places[last] = self._locate(last, library, out)
        else:
            self._check_out(places, last)
            library.written(out)

        if self._device is None:
            self._run(*(None if array is None else library.on_host(array) for array in arrays), *scalars)
            return out
        for index, (address, layout) in places.items():
            if not layout.usable or address % self._alignments[index]:
                arrays[index] = library.contiguous(arrays[index])
                places[index] = self._locate(index, library, arrays[index])
        addresses = [places[index][0] if index in places else 0 for index in range(last + 1)]
        strides = [layout.stride for index, (_, layout) in places.items() if self._operands[index].is_dense]
        if library.ambient_context and not self._device.is_current():
            extents = [(addresses[index], places[index][1].high if index in places else 0) for index in range(last + 1)]
            with borrowed(self._device, *extents) as copies:
                self._run(self._device.stream, *copies, *strides, *scalars)
        else:
            self._run(library.stream(first, self._device_index), *addresses, *strides, *scalars)
        if arrays[last] is not out:
            library.assign(out, arrays[last])
        return out

    def _check_out(self, places: dict[int, tuple[int, Layout]], last: int) -> None:
        if places[last][1].repeats:
            raise ValueError("out is broadcast, so its elements share memory: pass an array of its own")
        for index, place in places.items():
            if index < last and overlap(*place, *places[last]):
                name = self._operands[index].name
                raise ValueError(f"out overlaps {name}, which is still being read: pass a separate array")


class SpmmPlan(DensePlan):
    def __call__(self, X: Any, values: Any = None, *, out: Any = None) -> Any:
        return self._call((X, values), out)


class SddmmPlan(DensePlan):
    def __call__(self, Q: Any, K: Any, out: Any = None) -> Any:
        return self._call((Q, K), out)


class SoftmaxPlan(DensePlan):
    def __call__(self, s: Any, out: Any = None) -> Any:
        return self._call((s, None), out, self._scalars)


class AttentionPlan(DensePlan):
    def __call__(self, Q: Any, K: Any, V: Any, scale: float | None = None, bias: Any = None, out: Any = None) -> Any:
        return self._call((Q, K, V, bias), out, self._scalars if scale is None else (self._number("scale", scale),))

    def _with_scale(self, scale: float | None) -> Self:
        if scale is None:
            return self
        changed = copy.copy(self)
        changed._scalars = (self._number("scale", scale),)
        return changed


DENSE_PLANS = {"spmm": SpmmPlan, "sddmm": SddmmPlan, "softmax": SoftmaxPlan, "attention": AttentionPlan}
