"""What the operations on a sparse matrix have in common.

An operand's first axis is `rows`, `cols` or `nnz`. Any others are among `Case.sizes`, or are a number.
"""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property
from types import ModuleType
from typing import Any, Literal, NamedTuple

import numpy as np

from autotune_lib.gpu.driver import Gpu
from autotune_lib.matrix.csr import Array, Csr, array_module, count_each
from autotune_lib.matrix.dtypes import (
    DTYPES,
    EPSILON,
    SMALLEST,
    item_bytes,
    narrowed,
    packed_stride,
    storage_dtype,
    sum_dtype,
    widened,
)
from autotune_lib.matrix.hashing import random_values
from autotune_lib.ops.case import Case
from autotune_lib.ops.operation import Arguments, Operand, Operation, Shape
from autotune_lib.ops.sample import Result, Sample
from autotune_lib.specs.registry import spec_named, specs_for
from autotune_lib.specs.spec import Spec

MATRIX_AXES = ("rows", "cols", "nnz")
MAX_FEATURES = 2**24  # heads x width
_CUSPARSE_ALIGNMENT = 16  # cuSPARSE's SpMM can fault on values with a smaller alignment
_WIDEST_ALIGNMENT = 16
_ORDINARY_BYTE = 0x3C  # repeated, this byte is a finite, normal number in every dtype

Score = Literal["dot", "gat", "gatv2"]
Preconditioner = Literal["none", "jacobi", "other"]


class Request(NamedTuple):
    """What a call or a campaign asks for. Each operation takes the parts that concern it."""

    dtype: str
    width: int = 1
    value_width: int | None = None
    heads: int = 1
    reduce: str = "sum"
    values: bool = False
    bias: bool = False
    allow_tf32: bool = False
    wide_values: bool = False  # a half type's SpMM keeps the values in float32
    score: str = "dot"
    dropout: bool = False
    edges: bool = False
    shared_bias: bool = False
    preconditioner: Preconditioner = "none"

    @property
    def tf32(self) -> str:
        """The word that TF32 adds to a case's variant, or "" if TF32 does not apply."""
        return "tf32" * (self.allow_tf32 and self.dtype == "float32")

    def as_use(self) -> dict[str, Any]:
        """Returns the request in the form of an entry of a campaign file's `operations`."""
        fields = self._asdict()
        del fields["wide_values"]
        return {"dtypes": fields.pop("dtype"), "widths": fields.pop("width"), **fields}


class Pass(NamedTuple):
    """A launch that autograd or a solver makes for an operation."""

    op: str
    request: Request
    is_transposed: bool = False


class Adjoint(NamedTuple):
    """One launch of a backward pass.

    Its inputs are the forward call's operands of the same names, the result's gradient as `grad`, and the outputs of
    earlier launches. An output `X_grad` is the gradient of `X`.
    """

    op: str
    is_transposed: bool = False
    takes: Mapping[str, str] = {}  # maps an input to the name of its source, where the two differ
    gives: Mapping[str, str] = {}  # maps a forward operand `X` to the output with its gradient, if not `X_grad`


def dense(name: str, along: str, width: str = "width", role: Any = "input") -> Operand:
    return Operand(name, (along, "heads", width), role=role, has_stride=True)


def per_entry(name: str, only_if: str = "", role: Any = "input") -> Operand:
    """Declares an operand with a number per entry and head, in the order in which the caller gave the entries."""
    return Operand(name, ("nnz", "heads"), "entry", role, only_if)


class SparseOperation(Operation[Csr]):
    dtypes = DTYPES
    reads_values = False
    kind_name = ""  # the name of the string argument after the numbers, if any: "reduce" or "score"
    adjoints: tuple[Adjoint, ...] = ()
    step_operations: tuple[str, ...] = ()  # the operations that its composite or its companions use

    def arguments(self, *inputs: Any, **named: Any) -> Arguments:
        """By default a call gives the input arrays and then the numbers. The keyword `out` is the first output."""
        count = len(self.arrays) - len(self.written)
        return (*inputs[:count], named.get("out"), *[None] * (len(self.written) - 1)), inputs[count:]

    def planned(self, *operands: Any, **settings: Any) -> tuple[Sequence[Any], dict[str, Any]]:
        """Takes the arguments of `at.plan`. Returns the input arrays, and a dict of `reduce` and any fixed numbers."""
        raise NotImplementedError

    def request(self, matrix: Csr, dtype: str, shapes: Sequence[Shape | None], kind: str) -> Request:
        """Checks the shapes of the caller's inputs, and says what they ask for. `kind` is a reduction or a score."""
        raise NotImplementedError

    def call_shapes(self, matrix: Csr, case: Case, shapes: Sequence[Any]) -> list[Shape | None]:
        """The shape of every array in a call with such inputs. A caller may leave out the axis of one head."""
        return self.shapes(matrix, case, self.axes_left_out(case, has_heads=len(shapes[0]) == 3))

    def axes_left_out(self, case: Case, has_heads: bool) -> set[str]:
        return set() if has_heads else {"heads"}

    def backward(self, request: Request) -> Sequence[Pass]:
        """Lists the launches that a call adds, or makes instead of its own, if its inputs require gradients."""
        weighted = request._replace(values=True)
        return [Pass(op, weighted if "values" in takes else request, side) for op, side, takes, _ in self.adjoints]

    def companions(self, case: Case) -> Sequence[Pass]:
        """Lists the other operations that run between this one's launches, such as a solver's SpMV."""
        return ()

    def make_realistic(self, matrix: Csr, case: Case, arrays: dict[str, Array]) -> None:
        """Changes a sample's random inputs in place, where those would not exercise a kernel."""

    def case(self, matrix: Csr, request: Request) -> Case:
        raise NotImplementedError

    def compute(self, matrix: Csr, case: Case, dtype: str, *inputs: Any) -> Sequence[Array]:
        """Computes the written arrays in `dtype`. `inputs` are the arrays in `reference`'s layout, then the numbers."""
        raise NotImplementedError

    def rounding(self, matrix: Csr, case: Case, operand: Operand, expected: Array) -> Any:
        """Returns how far a correct result may be from `expected` on a sample, whose magnitudes are at most 1.5."""
        raise NotImplementedError

    @cached_property
    def has_width(self) -> bool:
        return any("width" in operand.axes for operand in self.arrays)

    @property
    def has_vendors(self) -> bool:
        return bool(self.vendor_kernels or self.step_operations)

    def shapes(self, matrix: Csr, case: Case, left_out: Collection[str] = ()) -> list[Shape | None]:
        """Returns each array's shape without the axes in `left_out`, or None for an array that is absent."""
        sizes = {"rows": matrix.shape[0], "cols": matrix.shape[1], "nnz": matrix.nnz, **case.sizes}
        return [
            tuple(_length(axis, sizes) for axis in each.axes if axis not in left_out)
            if each.is_present(case.has)
            else None
            for each in self.arrays
        ]

    def alignments(self, case: Case, may_be_vendors: bool) -> list[int]:
        least = _CUSPARSE_ALIGNMENT if may_be_vendors and self.has_width and self.has_vendors else 1
        return [max(least, _alignment(operand, case)) for operand in self.arrays]

    def specs(self, dtype: str) -> list[Spec[Any]]:
        return specs_for(self.name, dtype)

    def spec_named(self, kernel: str) -> Spec[Any] | None:
        return spec_named(kernel)

    def variables(self, subject: Csr, case: Case, features: Mapping[str, float], gpu: Gpu) -> dict[str, float]:
        return case.variables(features, gpu, subject.order is not None)

    def _results(self, matrix: Csr, case: Case, arrays: Sequence[Any], numbers: Sequence[Any], dtype: str) -> list[Any]:
        """`compute` in `dtype`, for arrays in their storage type and the caller's order of entries."""
        inputs = []
        for operand, shape, array in zip(self.arrays, self.shapes(matrix, case), arrays, strict=True):
            if operand.role != "output":
                if array is not None:
                    array = widened(array).reshape(shape)
                    if operand.axes[0] == "nnz":
                        array = (array if matrix.order is None else array[matrix.order]).astype(dtype, copy=False)
                inputs.append(array)
        results = list(self.compute(matrix, case, dtype, *inputs, *numbers))
        for place, result in zip(self.written, results, strict=True):
            if result is not None and self.arrays[place].axes[0] == "nnz" and matrix.order is not None:
                result[matrix.order] = result.copy()
        return results

    def on_host(self, subject: Csr, case: Case) -> Callable[..., None]:
        count = len(self.arrays)

        def run(*values: Any) -> None:
            with np.errstate(all="ignore"):
                results = self._results(subject, case, values[:count], values[count:], sum_dtype(case.dtype))
                for place, result in zip(self.written, results, strict=True):
                    if result is not None:
                        dtype = self.arrays[place].dtype_in(case)
                        values[place][...] = narrowed(result, dtype).reshape(values[place].shape)

        return run

    def sample(self, subject: Csr, case: Case, variables: Mapping[str, float], xp: ModuleType) -> Sample:
        return self._sample(subject, case, xp, is_awkward=False)

    def awkward_sample(self, matrix: Csr, case: Case, xp: ModuleType) -> Sample:
        """Returns a sample with unusual strides and numbers, to catch a kernel that ignores them."""
        return self._sample(matrix, case, xp, is_awkward=True)

    def _sample(self, subject: Csr, case: Case, xp: ModuleType, is_awkward: bool) -> Sample:
        arrays: list[Any] = []
        for place, (operand, shape) in enumerate(zip(self.arrays, self.shapes(subject, case), strict=True)):
            dtype = operand.dtype_in(case)
            if shape is None or operand.role == "output":
                array = shape and xp.empty(shape, storage_dtype(dtype))
            else:
                array = narrowed(random_values(xp, math.prod(shape), operand.name), dtype).reshape(shape)
            is_spread = is_awkward and operand.has_stride and shape
            arrays.append(_spread(array, (place + 1) * case.load_bytes) if is_spread else array)
        self.make_realistic(subject, case, {each.name: array for each, array in zip(self.arrays, arrays, strict=True)})
        numbers = self._typed(case, [(each or 0) * (0.75 if is_awkward else 1) for each in self.default_numbers(case)])
        sums = sum_dtype(case.dtype)
        results = {}
        found = self._results(subject, case, arrays, list(map(float, numbers)), "float64")
        for place, exact in zip(self.written, found, strict=True):
            if exact is None:
                continue
            expected, dtype = exact.astype(sums, copy=False), self.arrays[place].dtype_in(case)
            tolerance = self.rounding(subject, case, self.arrays[place], expected)
            tolerance = tolerance + EPSILON.get(dtype, 0) * xp.abs(expected)
            tolerance = (tolerance + SMALLEST.get(dtype, 0)).astype(sums, copy=False)
            results[self.arrays[place].name] = Result(arrays[place], expected, tolerance)
        updated = {each.name: array for each, array in zip(self.arrays, arrays, strict=True) if each.role == "updated"}
        strided = (array for each, array in zip(self.arrays, arrays, strict=True) if each.has_stride)
        strides = [0 if array is None else _stride_of(array) for array in strided]
        return Sample(_in_slots(arrays, strides, numbers), results).guarding(updated)

    def scratch_operands(self, matrix: Csr, case: Case, xp: ModuleType) -> tuple[Any, ...]:
        """Like a sample's operands, but quick to make and only good for timing."""
        arrays = [
            shape and xp.full(max(1, math.prod(shape) * item_bytes(operand.dtype_in(case))), _ORDINARY_BYTE, "uint8")
            for operand, shape in zip(self.arrays, self.shapes(matrix, case), strict=True)
        ]
        strided = (pair for pair in zip(self.arrays, self.shapes(matrix, case), strict=True) if pair[0].has_stride)
        strides = [packed_stride(shape or (), each.dtype_in(case)) for each, shape in strided]
        return _in_slots(arrays, strides, self._typed(case, self.default_numbers(case)))

    def _typed(self, case: Case, numbers: Sequence[Any]) -> list[np.generic]:
        return [np.dtype(each.dtype_in(case)).type(value) for each, value in zip(self.numbers, numbers, strict=True)]

    def traffic(self, variables: Mapping[str, float]) -> tuple[float, float]:
        """Returns, for the cost model, the bytes of all operands and the bytes that one entry gathers."""
        present = [operand.axes for operand in self.arrays if operand.is_present(variables.get)]
        row_bytes = [
            (axes[0], variables["value_bytes"] * math.prod(_length(axis, variables) for axis in axes[1:]))
            for axes in present
        ]
        gathered = sum(size for along, size in row_bytes if along == "cols")
        return sum(variables.get(along, 1) * size for along, size in row_bytes), gathered

    def operand_bytes(self, matrix: Csr, case: Case) -> int:
        """The bytes that a call must read or write. Of an input, only the rows that an entry refers to count."""
        needed = {
            "rows": int((matrix.row_lengths() > 0).sum()),
            "cols": int((count_each(matrix.indices, matrix.shape[1]) > 0).sum()),
        }
        total = 0
        for operand, shape in zip(self.arrays, self.shapes(matrix, case), strict=True):
            if shape:
                length = needed.get(operand.axes[0], shape[0]) if operand.role == "input" else shape[0]
                total += length * packed_stride(shape, operand.dtype_in(case))
        return total


def _length(axis: str, sizes: Mapping[str, Any]) -> int:
    return int(axis) if axis.isdigit() else sizes[axis]


def _alignment(operand: Operand, case: Case) -> int:
    """Returns an operand's alignment in bytes. Kernels read a head's features in vector loads, and all else singly."""
    last, size = operand.axes[-1], item_bytes(operand.dtype_in(case))
    if last.isdigit():
        return math.gcd(_WIDEST_ALIGNMENT, int(last) * size)
    is_packed = "width" in last and case.sizes[last] > 1
    return min(_WIDEST_ALIGNMENT, size * case.load_bytes // item_bytes(case.dtype)) if is_packed else size


def _in_slots(arrays: Sequence[Any], strides: Sequence[int], numbers: Sequence[Any]) -> tuple[Any, ...]:
    return *(np.uint64(0) if array is None else array for array in arrays), *map(np.uint32, strides), *numbers


def _stride_of(array: Array) -> int:
    """Returns the row stride in bytes. It is computed for a single row, to which a library may give any stride."""
    return array.strides[0] if len(array) > 1 else math.prod(array.shape[1:]) * array.itemsize


def _spread(array: Array, gap_bytes: int) -> Array:
    """A copy with a gap after each row."""
    xp, row = array_module(array), math.prod(array.shape[1:])
    copy = xp.zeros((len(array), row + gap_bytes // array.itemsize), array.dtype)[:, :row].reshape(array.shape)
    copy[...] = array
    return copy


def cusparse_offers(case: Case) -> bool:
    return case.heads == 1 and not any(map(case.has, ("mean", "maximum", "minimum", "inner", "wide")))


def tf32_rounding(case: Case, terms: Any) -> Any:
    """Returns the error allowed for TF32, whose factors keep 10 bits.

    It assumes that the errors mostly cancel, because a worst-case bound would hide a missing term.
    """
    return 4 * 2.0**-10 * terms**0.5 if case.has("tf32") else 0


def checked_dense(operand: Operand, matrix: Csr, shape: Shape | None) -> Shape:
    """Checks a dense operand's shape, and returns its (width,) or (heads, width)."""
    length, unit = (matrix.shape[0], "rows") if operand.axes[0] == "rows" else (matrix.shape[1], "columns")
    if shape is None or len(shape) not in (2, 3) or shape[0] != length:
        raise ValueError(
            f"{operand.name} has shape {shape}: the matrix has {length} {unit}, "
            f"so it must be ({length}, width) or ({length}, heads, width)"
        )
    if not 1 <= math.prod(shape[1:]) <= MAX_FEATURES:
        raise ValueError(f"{operand.name} has shape {shape}: a row must have from 1 to {MAX_FEATURES:,} features")
    return shape[1:]


def check_entries(name: str, matrix: Csr, shape: Shape | None, *allowed: Shape) -> None:
    """Checks that a per-entry operand's shape is nnz followed by one of `allowed`, each of which is () or (heads,)."""
    shapes = list(dict.fromkeys((matrix.nnz, *heads) for heads in allowed))
    if shape is not None and shape not in shapes:
        raise ValueError(
            f"{name} has shape {shape}: with {matrix.nnz} entries and these heads "
            f"it must be {' or '.join(map(str, shapes))}"
        )
