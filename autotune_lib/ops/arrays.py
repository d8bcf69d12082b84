"""The operation of a kernel on plain arrays, which its spec and its Python reference describe."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from autotune_lib.gpu.aligned import VECTOR_BYTES, aligned_copy
from autotune_lib.gpu.arrays import as_array
from autotune_lib.gpu.driver import Gpu
from autotune_lib.matrix.csr import MAX_SIZE, Array
from autotune_lib.matrix.hashing import random_values
from autotune_lib.ops.case import Case
from autotune_lib.ops.operation import Arguments, Operand, Operation, Shape
from autotune_lib.ops.sample import Result, Sample
from autotune_lib.specs.array_spec import ArraySpec
from autotune_lib.specs.space import Space
from autotune_lib.specs.spec import Spec

Sizes = Mapping[str, int]
Shapes = Mapping[str, Shape]
_ALIGNMENT = 16
_VECTORS = re.compile(r"vector_size|__m\d{3}|align|intrin\.h|simd", re.IGNORECASE)


def sizes_label(sizes: Mapping[str, float]) -> str:
    """What a record has in place of a matrix's name and fingerprint."""
    return " ".join(f"{name}={size}" for name, size in sizes.items())


class ArrayOperation(Operation[Sizes]):
    def __init__(self, spec: ArraySpec) -> None:
        file = spec.file
        self.spec, self.name, self.dtypes = spec, spec.name, file.dtypes
        self.vendor_kernels = [file.vendor] if file.vendor else []
        self.operands = tuple(
            Operand(name, tuple(each.shape or ()), each.dtype or "call", each.role)
            for name, each in file.operands.items()
        )

    def case(self, dtype: str) -> Case:
        return Case(self.name, dtype, "shipped" if self.spec.is_shipped else "own")

    def arguments(self, /, *operands: Any, **named: Any) -> Arguments:
        wanted = self.spec.file.operands
        given = dict(zip(wanted, operands, strict=False))
        if len(operands) > len(wanted) or named.keys() - (wanted.keys() - given.keys()):
            raise TypeError(f"{self.name} takes {', '.join(wanted)}, each once")
        given |= named
        for name, operand in wanted.items():
            if given.get(name) is None and operand.default is None and operand.role != "output":
                raise TypeError(f"{name} is missing: {self.name} takes {', '.join(wanted)}")
        return [given.get(each.name) for each in self.arrays], [given.get(each.name) for each in self.numbers]

    def default_numbers(self, case: Case) -> Sequence[float | None]:
        defaults = ((self.spec.file.operands[each.name].default, "int" in each.dtype) for each in self.numbers)
        return [int(value) if is_whole and value is not None else value for value, is_whole in defaults]

    def sizes_of(self, shapes: Shapes) -> dict[str, int]:
        """Each from the first of these arrays that has it as a side."""
        found: dict[str, int] = {}
        for name, shape in shapes.items():
            sides = self.spec.file.arrays[name]
            if len(shape) != len(sides):
                raise ValueError(f"{name} has shape {shape}: it must be [{', '.join(sides)}]")
            if max(shape) > MAX_SIZE:
                raise ValueError(f"{name} has shape {shape}: the limit for a side is {MAX_SIZE:,}")
            found = dict(zip(sides, shape, strict=True)) | found
        if missing := self.spec.file.sizes.keys() - found.keys():
            raise ValueError(f"only an output tells the size {min(missing)}: pass that too")
        return {name: found[name] for name in self.spec.file.sizes}

    def alignments(self, case: Case, may_be_vendors: bool) -> list[int]:
        """A compiler's own vectors take any address, so only C that spells them out is worth a copy of the arrays."""
        has_vectors = self.spec.file.is_c and _VECTORS.search(self.spec.source)
        return [VECTOR_BYTES if has_vectors else _ALIGNMENT] * len(self.arrays)

    def specs(self, dtype: str) -> list[Spec[Any]]:
        return [self.spec]

    def spec_named(self, kernel: str) -> Spec[Any] | None:
        return self.spec if kernel == self.name else None

    def facts(self, subject: Sizes, case: Case, features: Mapping[str, float], gpu: Gpu) -> dict[str, float]:
        known = {"multiprocessors": gpu.multiprocessors, "max_shared_bytes": gpu.max_shared_bytes}
        return {**subject, **known, "value_bytes": np.dtype(case.dtype).itemsize}

    def sample(self, subject: Sizes, case: Case, facts: Mapping[str, float], xp: ModuleType) -> Sample:
        """A result may be off by the spec's `tolerance` in units of its type, on the scale of itself and its array."""
        spec, file = self.spec, self.spec.file
        (units,) = Space(spec, case.dtype, facts).evaluate([file.tolerance], {})
        shapes, dtypes = file.shapes(subject), {each.name: each.dtype_in(case) for each in self.operands}
        inputs = _inputs(spec, xp, dtypes, subject, shapes)
        exact = {
            name: each.astype("float64" if each.dtype.kind == "f" else each.dtype) for name, each in inputs.items()
        }
        operands = {
            name: inputs[name] if name in inputs else xp.empty(shapes[name], dtypes[name]) for name in self.slots
        }
        if file.is_c:
            operands |= {name: aligned_copy(operands[name]) for name in shapes}
        results = {}
        for name, expected in zip(file.written, _run_reference(spec, xp, exact, subject, shapes), strict=True):
            size = abs(expected.astype("float64"))
            if not xp.isfinite(size).all():
                raise ValueError(f"{spec.reference_path}: {name} is not finite: make inputs in {spec.name}_inputs")
            precision = np.finfo(dtypes[name]).eps if np.dtype(dtypes[name]).kind == "f" else 0
            tolerance = (size + (size * size).mean() ** 0.5) * float(units * precision)
            results[name] = Result(operands[name], expected, tolerance)
        sample = Sample(tuple(operands[name] for name in self.slots), results, remedy=", which needs `role: updated`")
        return sample.guarding({name: operands[name] for name in inputs if name in shapes})

    def on_host(self, subject: Sizes, case: Case) -> Callable[..., None]:
        file, shapes = self.spec.file, self.spec.file.shapes(subject)

        def run(*values: Any) -> None:
            named = dict(zip(self.slots, values, strict=True))
            inputs = {name: value for name, value in named.items() if file.operands[name].role != "output"}
            for name, result in zip(file.written, _run_reference(self.spec, np, inputs, subject, shapes), strict=True):
                named[name][...] = result

        return run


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


def _run_reference(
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
