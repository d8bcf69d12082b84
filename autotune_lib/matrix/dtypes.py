"""The four value types. NumPy has no bfloat16, so our own arrays hold its bits as uint16."""

from typing import Any, Literal, get_args

Dtype = Literal["float32", "float64", "float16", "bfloat16"]
DTYPES: tuple[str, ...] = get_args(Dtype)

BYTES = {"float64": 8, "float32": 4, "float16": 2, "bfloat16": 2}
EPSILON = {"float64": 2.0**-52, "float32": 2.0**-23, "float16": 2.0**-10, "bfloat16": 2.0**-7}
# Below this a result loses precision, or is flushed to zero.
SMALLEST = {"float64": 2.0**-1022, "float32": 2.0**-126, "float16": 2.0**-24, "bfloat16": 2.0**-126}


def sum_dtype(dtype: str) -> str:
    return "float64" if dtype == "float64" else "float32"


def storage_dtype(dtype: str) -> str:
    return "uint16" if dtype == "bfloat16" else dtype


def narrowed(array: Any, dtype: str) -> Any:
    """A copy of a float array, rounded to the nearest values of `dtype`, in its storage type."""
    if dtype != "bfloat16":
        return array.astype(dtype)
    bits = array.astype("float32", order="C").view("uint32")
    rounded = ((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16).astype("uint16")
    rounded[array != array] = 0x7FFF
    return rounded


def widened(array: Any) -> Any:
    """The numbers of an array in its storage type, in the type that they are summed in."""
    if array.dtype == "uint16":
        return (array.astype("uint32", order="C") << 16).view("float32")
    return array.astype(sum_dtype(array.dtype.name), copy=False) if array.dtype.kind == "f" else array
