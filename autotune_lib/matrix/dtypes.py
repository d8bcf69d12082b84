"""The four value types. NumPy has no bfloat16, so our own arrays hold its bits as uint16."""

import math
import sys
from functools import cache
from typing import Any, Literal, get_args

import numpy as np

Dtype = Literal["float32", "float64", "float16", "bfloat16"]
DTYPES: tuple[str, ...] = get_args(Dtype)

BYTES = {"float64": 8, "float32": 4, "float16": 2, "bfloat16": 2}
EPSILON = {"float64": 2.0**-52, "float32": 2.0**-23, "float16": 2.0**-10, "bfloat16": 2.0**-7}
# Below this a result loses precision.
SMALLEST = {"float64": 2.0**-1022, "float32": 2.0**-126, "float16": 2.0**-24, "bfloat16": 2.0**-126}
NORMAL_RANGE = {"float16": (2.0**-14, 65504.0), "bfloat16": (2.0**-126, 2.0**128 - 2.0**120)}


def sum_dtype(dtype: str) -> str:
    return "float64" if dtype == "float64" else "float32"


def storage_dtype(dtype: str) -> str:
    return "uint16" if dtype == "bfloat16" else dtype


def item_bytes(dtype: str) -> int:
    """The bytes of one element. `dtype` may be an integer type too."""
    return np.dtype(storage_dtype(dtype)).itemsize


def packed_stride(shape: tuple[int, ...], dtype: str) -> int:
    """The bytes from row to row, in an array without gaps."""
    return math.prod(shape[1:]) * item_bytes(dtype)


def converted(array: Any, dtype: str) -> Any:
    """`astype`, but it keeps subnormal float32 numbers, which CuPy's flushes to zero."""
    if isinstance(array, np.ndarray) or {array.dtype.name, dtype} != {"float32", "float64"}:
        return array.astype(dtype)
    return _conversion(dtype)(array)


@cache
def _conversion(dtype: str) -> Any:
    source, code = {
        "float32": ("float64", 'asm("cvt.rn.f32.f64 %0, %1;" : "=f"(y) : "d"(x))'),
        "float64": ("float32", 'asm("cvt.f64.f32 %0, %1;" : "=d"(y) : "f"(x))'),
    }[dtype]
    return sys.modules["cupy"].ElementwiseKernel(f"{source} x", f"{dtype} y", code, f"to_{dtype}")


def narrowed(array: Any, dtype: str) -> Any:
    """A copy of a float array, rounded to the nearest values of `dtype`, in its storage type."""
    if dtype != "bfloat16":
        return converted(array, dtype)
    bits = converted(array, "float32").view("uint32")
    rounded = ((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16).astype("uint16")
    rounded[array != array] = 0x7FFF
    return rounded


def widened(array: Any) -> Any:
    """Converts an array from its storage type to the type that its sums are accumulated in."""
    if array.dtype == "uint16":
        return (array.astype("uint32", order="C") << 16).view("float32")
    return array.astype(sum_dtype(array.dtype.name), copy=False) if array.dtype.kind == "f" else array
