"""Calls the functions in the Python reference of a kernel on plain arrays."""

import inspect
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

import numpy as np

from autotune_lib.gpu.arrays import as_array
from autotune_lib.matrix.csr import Array
from autotune_lib.specs.array_spec import ArraySpec
from autotune_lib.specs.shapes import Shapes


def wanted_by(function: Callable[..., Any] | None) -> set[str]:
    return set(inspect.signature(function).parameters) if function else set()


def call(spec: ArraySpec, function: Callable[..., Any], known: Mapping[str, Any]) -> Any:
    """Calls the function with the entries of `known` that its parameters name, or with `**` all of them."""
    where = f"{spec.reference_path}: {function.__name__}"
    wanted = dict(inspect.signature(function).parameters)
    if rest := [name for name, each in wanted.items() if each.kind is each.VAR_KEYWORD]:
        wanted = dict.fromkeys(known, wanted.pop(rest[0])) | wanted
    if unknown := [name for name, each in wanted.items() if name not in known and each.default is each.empty]:
        raise ValueError(f"{where} takes `{unknown[0]}`: name its parameters from {', '.join(known)}")
    try:
        return function(**{name: known[name] for name in wanted if name in known})
    except MemoryError:
        raise
    except Exception as error:  # the user's code may raise anything
        raise ValueError(f"{where} failed: {error!r}") from error


def run_reference(spec: ArraySpec, xp: ModuleType, known: Mapping[str, Any], shapes: Shapes) -> dict[str, Array]:
    """An array for each written operand, of one element if only its sum counts.

    `known` are the inputs, sizes and parameters. A reference gets NumPy arrays, unless it takes `xp`.
    """
    file, where = spec.file, f"{spec.reference_path}: {spec.name}"
    if xp is not np and "xp" not in wanted_by(spec.reference):
        known = {name: value.get() if isinstance(value, xp.ndarray) else value for name, value in known.items()}
    returned = call(spec, spec.reference, {**known, "xp": xp})
    results = [returned] if len(file.written) == 1 else returned
    if returned is None or not isinstance(results, list | tuple) or len(results) != len(file.written):
        raise ValueError(f"{where} must return {', '.join(file.written)}")
    arrays = {}
    for name, result in zip(file.written, results, strict=True):
        array = xp.asarray(as_array(result))
        if file.operands[name].compare == "sum":
            array = array.sum().reshape(1)
        elif array.shape != shapes[name] and not (array.ndim == 0 and set(shapes[name]) == {1}):
            raise ValueError(f"{where} returns {name} with shape {array.shape}, where the spec says {shapes[name]}")
        arrays[name] = array if array.ndim else array.reshape(shapes[name])
    return arrays
