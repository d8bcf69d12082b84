"""What the operations on dense rows and per-entry arrays have in common.

Their kernels take every operand's address, then each dense operand's row stride in bytes, then the scalars.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from autotune_lib.gpu.device import Device
from autotune_lib.matrix.csr import Array, Csr, count_each
from autotune_lib.matrix.dtypes import BYTES, DTYPES, EPSILON, SMALLEST, narrowed, storage_dtype, sum_dtype, widened
from autotune_lib.matrix.hashing import random_values
from autotune_lib.ops.case import Case
from autotune_lib.ops.operation import Operation, Request, Shape
from autotune_lib.ops.sample import Sample, scratch_array

MAX_FEATURES = 2**24  # heads x width


@dataclass(frozen=True)
class Operand:
    name: str
    along: Literal["rows", "columns", "entries"]
    width: Literal["width", "value_width"] = "width"
    only_if: str = ""  # the word in a case's variant without which it is absent

    @property
    def is_dense(self) -> bool:
        return self.along != "entries"

    def dtype(self, case: Case) -> str:
        return case.dtype if self.is_dense else case.entry_dtype

    def length(self, matrix: Csr) -> int:
        return {"rows": matrix.shape[0], "columns": matrix.shape[1], "entries": matrix.nnz}[self.along]

    def shape(self, matrix: Csr, case: Case) -> Shape | None:
        """[length, heads, width] or [entries, heads]."""
        if self.only_if and not case.has(self.only_if):
            return None
        return (self.length(matrix), case.heads, *[getattr(case, self.width)] * self.is_dense)


class DenseOperation(Operation):
    dtypes = DTYPES
    operands: tuple[Operand, ...]  # the last is the result
    takes_scale = False

    def request(self, matrix: Csr, dtype: str, shapes: Sequence[Shape | None], reduce: str) -> Request:
        """Checks the shapes of the caller's inputs, and says what they ask for."""
        raise NotImplementedError

    def result_shape(self, matrix: Csr, shapes: Sequence[Any]) -> Shape:
        raise NotImplementedError

    def compute(self, matrix: Csr, case: Case, dtype: str, *inputs: Any) -> Array:
        """The result in `dtype`, from arrays as `reference` takes them and then the scalars."""
        raise NotImplementedError

    def rounding(self, matrix: Csr, case: Case, expected: Array) -> Any:
        """How far a right sum may be from `expected` on a sample, whose numbers have magnitudes up to 1.5."""
        raise NotImplementedError

    def default_scalars(self, case: Case) -> tuple[float, ...]:
        return ()

    def operand_codes(self, case: Case) -> str:
        strides = sum(operand.is_dense for operand in self.operands)
        return "Q" * len(self.operands) + "I" * strides + np.dtype(sum_dtype(case.dtype)).char * self.takes_scale

    def _result(self, matrix: Csr, case: Case, inputs: Sequence[Any], scalars: Sequence[float], dtype: str) -> Array:
        """`compute` in `dtype`, for operands in their storage type and the caller's order of entries."""
        arrays = []
        for operand, array in zip(self.operands, inputs, strict=False):
            if array is not None:
                array = widened(array).reshape(operand.shape(matrix, case))
                if not operand.is_dense:
                    array = (array if matrix.order is None else array[matrix.order]).astype(dtype, copy=False)
            arrays.append(array)
        result = self.compute(matrix, case, dtype, *arrays, *scalars)
        if not self.operands[-1].is_dense and matrix.order is not None:
            result[matrix.order] = result.copy()
        return result

    def on_host(self, matrix: Csr, case: Case) -> Callable[..., None]:
        count = len(self.operands)

        def run(*values: Any) -> None:
            with np.errstate(all="ignore"):
                result = self._result(matrix, case, values[: count - 1], values[count:], sum_dtype(case.dtype))
                values[count - 1][...] = narrowed(result, case.dtype).reshape(values[count - 1].shape)

        return run

    def sample(self, matrix: Csr, case: Case) -> Sample:
        xp, dtype, sums = matrix.xp, case.dtype, sum_dtype(case.dtype)
        shapes = [operand.shape(matrix, case) for operand in self.operands]
        inputs = [
            None if shape is None else narrowed(random_values(xp, math.prod(shape), operand.name), dtype).reshape(shape)
            for operand, shape in zip(self.operands[:-1], shapes, strict=False)
        ]
        scalars = [np.dtype(sums).type(value) for value in self.default_scalars(case)]
        expected = self._result(matrix, case, inputs, list(map(float, scalars)), "float64").astype(sums, copy=False)
        tolerance = self.rounding(matrix, case, expected) + EPSILON[dtype] * xp.abs(expected) + SMALLEST[dtype]
        output = xp.empty(expected.shape, storage_dtype(dtype))
        operands = self._in_kernel_order(matrix, case, [*inputs, output])
        return Sample(tuple(operands), output, expected, tolerance.astype(sums, copy=False))

    def scratch_operands(self, device: Device, matrix: Csr, case: Case) -> list[Any]:
        forms = ((operand.shape(matrix, case), BYTES[operand.dtype(case)]) for operand in self.operands)
        arrays = [shape and scratch_array(device, math.prod(shape) * size) for shape, size in forms]
        return self._in_kernel_order(matrix, case, arrays)

    def _in_kernel_order(self, matrix: Csr, case: Case, arrays: Sequence[Array | None]) -> list[Any]:
        """For packed arrays and the default scalars."""
        dense = [operand.shape(matrix, case) or () for operand in self.operands if operand.is_dense]
        return [
            *(np.uint64(0) if array is None else array for array in arrays),
            *(np.uint32(math.prod(shape[1:]) * BYTES[case.dtype]) for shape in dense),
            *map(np.dtype(sum_dtype(case.dtype)).type, self.default_scalars(case)),
        ]

    def traffic(self, facts: Mapping[str, float]) -> tuple[float, float]:
        lengths = {"rows": facts["rows"], "columns": facts["cols"], "entries": facts["nnz"]}
        present = [operand for operand in self.operands if not operand.only_if or facts[operand.only_if]]
        row_bytes = [
            (operand.along, facts["heads"] * facts["value_bytes"] * (facts[operand.width] if operand.is_dense else 1))
            for operand in present
        ]
        gathered = sum(size for along, size in row_bytes if along == "columns")
        return sum(lengths[along] * size for along, size in row_bytes), gathered

    def operand_bytes(self, matrix: Csr, case: Case) -> int:
        """Of an input, only the rows that an entry refers to count."""
        needed = {
            "rows": int((matrix.row_lengths() > 0).sum()),
            "columns": int((count_each(matrix.indices, matrix.shape[1]) > 0).sum()),
            "entries": matrix.nnz,
        }
        total = 0
        for operand in self.operands:
            if shape := operand.shape(matrix, case):
                total += (shape[0] if operand is self.operands[-1] else needed[operand.along]) * math.prod(shape[1:])
        return total * BYTES[case.dtype]


def tf32_rounding(case: Case, terms: Any) -> Any:
    """Factors keep 10 bits, and their errors mostly cancel. The worst case would hide a lost term."""
    return 4 * 2.0**-10 * terms**0.5 if case.has("tf32") else 0


def checked_dense(operand: Operand, matrix: Csr, shape: Shape | None) -> Shape:
    """Returns (width,) or (heads, width)."""
    length = operand.length(matrix)
    if shape is None or len(shape) not in (2, 3) or shape[0] != length:
        raise ValueError(
            f"{operand.name} has shape {shape}: the matrix has {length} {operand.along}, "
            f"so it must be ({length}, width) or ({length}, heads, width)"
        )
    if not 1 <= math.prod(shape[1:]) <= MAX_FEATURES:
        raise ValueError(f"{operand.name} has shape {shape}: a row must have from 1 to {MAX_FEATURES:,} features")
    return shape[1:]


def check_entries(name: str, matrix: Csr, shape: Shape | None, *allowed: Shape) -> None:
    """Each of `allowed` is () or (heads,)."""
    shapes = list(dict.fromkeys((matrix.nnz, *heads) for heads in allowed))
    if shape is not None and shape not in shapes:
        raise ValueError(
            f"{name} has shape {shape}: with {matrix.nnz} entries and these heads "
            f"it must be {' or '.join(map(str, shapes))}"
        )
