"""Operands to measure a kernel on plain arrays with, and its reference's result for them."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

from autotune_lib.gpu.arrays import as_array
from autotune_lib.matrix.csr import Array
from autotune_lib.matrix.hashing import random_values
from autotune_lib.ops.sample import Sample, element
from autotune_lib.specs.array_spec import ArraySpec

Shapes = Mapping[str, tuple[int, ...]]


@dataclass(frozen=True)
class ArraySample:
    operands: tuple[Any, ...]  # arrays and NumPy scalars, in the spec's order
    results: dict[str, Sample]
    inputs: dict[str, tuple[Array, Array]]  # each array that the kernel reads, and a copy of what it held at first

    def spoil(self) -> None:
        """It also puts the inputs back, so that no launch sees what another did."""
        for result in self.results.values():
            result.spoil()
        for array, initial in self.inputs.values():
            array[...] = initial

    def mistake(self) -> str | None:
        for name, (array, initial) in self.inputs.items():
            word = f"uint{8 * array.itemsize}"
            if name not in self.results and (changes := array.view(word) != initial.view(word)).any():
                first = int(changes.argmax())
                found, wanted = (each.ravel()[first].item() for each in (array, initial))
                place = element(name, first, array.shape)
                return f"it changes its input {place} from {wanted:.9g} to {found:.9g}, which needs `role: updated`"
        return next(filter(None, (result.mistake(name) for name, result in self.results.items())), None)


AnySample = Sample | ArraySample


def _call(spec: ArraySpec, function: Callable[..., Any], known: Mapping[str, Any]) -> Any:
    """Passes the values that the function's parameters name."""
    where = f"{spec.reference_path}: {function.__name__}"
    wanted = inspect.signature(function).parameters
    if unknown := [name for name, each in wanted.items() if name not in known and each.default is each.empty]:
        raise ValueError(f"{where} takes `{unknown[0]}`: name its parameters from {', '.join(known)}")
    try:
        return function(**{name: known[name] for name in wanted if name in known})
    except MemoryError:
        raise
    except Exception as error:  # it is the user's code
        raise ValueError(f"{where} failed: {error!r}") from error


def run_reference(
    spec: ArraySpec, xp: ModuleType, inputs: Mapping[str, Any], sizes: Mapping[str, int], shapes: Shapes
) -> list[Array]:
    """An array for each written operand. A reference gets NumPy arrays, unless it takes `xp`."""
    written, where = spec.file.written, f"{spec.reference_path}: {spec.name}"
    if xp is not np and "xp" not in inspect.signature(spec.reference).parameters:
        inputs = {name: value.get() if isinstance(value, xp.ndarray) else value for name, value in inputs.items()}
    returned = _call(spec, spec.reference, {**inputs, **sizes, "xp": xp})
    results = [returned] if len(written) == 1 else returned
    if returned is None or not isinstance(results, list | tuple) or len(results) != len(written):
        raise ValueError(f"{where} must return {', '.join(written)}")
    arrays = [xp.asarray(as_array(result)) for result in results]
    for name, array in zip(written, arrays, strict=True):
        if array.shape != shapes[name]:
            raise ValueError(f"{where} returns {name} with shape {array.shape}, where the spec says {shapes[name]}")
    return arrays


def _inputs(
    spec: ArraySpec, xp: ModuleType, dtypes: Mapping[str, str], sizes: Mapping[str, int], shapes: Shapes
) -> dict[str, Any]:
    file, inputs = spec.file, {}
    given = _call(spec, spec.make_inputs, {**sizes, "rng": np.random.default_rng(0)}) if spec.make_inputs else {}
    read = [name for name, operand in file.operands.items() if operand.role != "output"]
    if not isinstance(given, dict) or given.keys() - set(read):
        raise ValueError(f"{spec.reference_path}: {spec.name}_inputs must return a dict of some of {', '.join(read)}")
    for name in read:
        default, shape, kind = file.operands[name].default, shapes.get(name, ()), np.dtype(dtypes[name])
        if name in given:
            value = given[name]
        elif kind.kind == "f":
            value = random_values(xp, int(np.prod(shape)), name).reshape(shape)
        elif default is None:
            raise ValueError(f"{spec.path}: {name} holds integers: make it in a function called {spec.name}_inputs")
        else:
            value = default
        if np.shape(value) != shape:
            raise ValueError(f"{spec.reference_path}: {spec.name}_inputs must give {name} the shape {shape}")
        inputs[name] = xp.array(value, kind, order="C") if shape else kind.type(float(value))
    return inputs


def array_sample(
    spec: ArraySpec, xp: ModuleType, dtypes: Mapping[str, str], sizes: Mapping[str, int], shapes: Shapes, units: float
) -> ArraySample:
    """A result may be off by `units` of its type's precision, on the scale of itself and of its array."""
    inputs = _inputs(spec, xp, dtypes, sizes, shapes)
    exact = {
        name: value.astype("float64" if value.dtype.kind == "f" else value.dtype) for name, value in inputs.items()
    }
    operands, results = dict(inputs), {}
    for name, expected in zip(spec.file.written, run_reference(spec, xp, exact, sizes, shapes), strict=True):
        size = abs(expected.astype("float64"))
        if not xp.isfinite(size).all():
            raise ValueError(f"{spec.reference_path}: {name} is not finite: make inputs in {spec.name}_inputs")
        precision = np.finfo(dtypes[name]).eps if np.dtype(dtypes[name]).kind == "f" else 0
        tolerance = (size + (size * size).mean() ** 0.5) * float(units * precision)
        if name not in inputs:
            operands[name] = xp.empty(shapes[name], dtypes[name])
        results[name] = Sample((), operands[name], expected, tolerance)
    arrays = {name: (array, array.copy()) for name, array in inputs.items() if name in shapes}
    return ArraySample(tuple(operands[name] for name in spec.file.operands), results, arrays)
