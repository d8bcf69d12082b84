"""The inputs with which a kernel on plain arrays is tuned."""

import math
from collections.abc import Mapping
from types import ModuleType
from typing import Any

import numpy as np

from autotune_lib.matrix.csr import Array, array_module
from autotune_lib.matrix.dtypes import narrowed, storage_dtype, widened
from autotune_lib.matrix.hashing import random_values
from autotune_lib.ops.array_reference import call
from autotune_lib.specs.array_file import RawFile
from autotune_lib.specs.array_spec import ArraySpec
from autotune_lib.specs.expressions import evaluate, evaluate_each, names_in, number_of
from autotune_lib.specs.shapes import Shapes
from autotune_lib.specs.space import Values


def as_numbers(value: Any, dtype: str) -> Any:
    """Converts bfloat16, which our arrays store as raw bits, to floats. Other dtypes pass through."""
    return widened(value) if dtype == "bfloat16" else value


def is_whole(dtype: str) -> bool:
    return "int" in dtype or dtype == "bool"


def described(
    spec: ArraySpec, name: str, data: str | RawFile, known: Mapping[str, Any], shape: tuple[int, ...], dtype: str
) -> np.ndarray:
    """The numbers that an operand's `fill` or `expected` stands for. `known` are the sizes and parameters."""
    count = math.prod(shape)
    if isinstance(data, RawFile):
        raw, item = (spec.path.parent / data.file).read_bytes(), np.dtype(storage_dtype(dtype))
        if len(raw) != count * item.itemsize:
            raise ValueError(f"{data.file} has {len(raw):,} bytes, and {name} takes {count * item.itemsize:,}")
        return as_numbers(np.frombuffer(raw, item), dtype).reshape(shape)
    numbers: dict[str, Any] = {key: number_of(each) for key, each in known.items()}
    if not (varying := names_in(data) & ({"i", "random"} - known.keys())):
        return np.broadcast_to(evaluate(data, Values(spec.file.terms, numbers, evaluate)), shape)
    makers = {
        "i": lambda: np.arange(count, dtype=float),
        "random": lambda: np.random.default_rng(list(name.encode())).random(count),
    }
    numbers |= {key: makers[key]() for key in varying}
    return evaluate_each(data, Values(spec.file.terms, numbers, evaluate_each)).reshape(shape)


def make_inputs(
    spec: ArraySpec, xp: ModuleType, dtypes: Mapping[str, str], known: Mapping[str, Any], shapes: Shapes
) -> dict[str, Any]:
    """An array or a NumPy scalar for each operand that is read. `known` are the sizes and parameters."""
    file, inputs = spec.file, {}
    given = call(spec, spec.make_inputs, {**known, "rng": np.random.default_rng(0)}) if spec.make_inputs else {}
    read = [name for name, operand in file.operands.items() if operand.role != "output"]
    if not isinstance(given, dict) or given.keys() - set(read):
        raise ValueError(f"{spec.reference_path}: {spec.name}_inputs must return a dict of some of {', '.join(read)}")
    for name in read:
        operand, shape, dtype = file.operands[name], shapes.get(name, ()), dtypes[name]
        if name in given:
            value = given[name]
        elif operand.fill is not None:
            value = described(spec, name, operand.fill, known, shape, dtype)
        elif not is_whole(dtype):
            value = random_values(xp, math.prod(shape), name).reshape(shape)
            if dtype.startswith("complex"):
                value = value + 1j * random_values(xp, math.prod(shape), name, "imaginary").reshape(shape)
        elif operand.default is None:
            raise ValueError(
                f"{spec.path}: {name} holds integers: give it a `fill`, "
                f"or make it in a function called {spec.name}_inputs"
            )
        else:
            value = operand.default
        if np.shape(value) != shape:
            raise ValueError(f"{spec.reference_path}: {spec.name}_inputs must give {name} the shape {shape}")
        inputs[name] = _stored(xp, value, dtype) if shape else _scalar(spec, name, value, dtype)
    return inputs


def _stored(xp: ModuleType, value: Any, dtype: str) -> Array:
    if dtype == "bfloat16":
        return narrowed(xp.array(value, "float32", order="C"), dtype)
    return xp.array(value, dtype, order="C")


def _scalar(spec: ArraySpec, name: str, value: Any, dtype: str) -> np.generic:
    number = value.item() if hasattr(value, "item") else value
    try:
        return np.dtype(dtype).type(int(number) if is_whole(dtype) else number)
    except OverflowError:
        raise ValueError(f"{spec.path}: {name} is {number}, which {dtype} cannot hold") from None


def perturbed(value: Any, dtype: str, share: float, *seed: int | str, keeps_whole: bool = True) -> Any:
    """An input array with each number changed by about this share. Whole numbers may be flags, and so stay."""
    if is_whole(dtype) or isinstance(value, np.generic):
        return value
    xp, numbers = array_module(value), as_numbers(value, dtype)
    factors = 1 + share * random_values(xp, numbers.size, *seed).reshape(numbers.shape)
    return _stored(xp, xp.where((numbers == xp.rint(numbers)) & keeps_whole, numbers, numbers * factors), dtype)
