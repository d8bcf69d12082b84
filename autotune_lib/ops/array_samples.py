"""What each configuration of a kernel on plain arrays is launched on, and what it must give."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from types import ModuleType
from typing import Any

import numpy as np

from autotune_lib.matrix.csr import Array, array_module
from autotune_lib.matrix.dtypes import EPSILON, storage_dtype
from autotune_lib.ops.array_inputs import as_numbers, described, is_whole, make_inputs, perturbed
from autotune_lib.ops.array_reference import run_reference, wanted_by
from autotune_lib.ops.guard_bands import Guarded
from autotune_lib.ops.sample import Result, Sample
from autotune_lib.ops.tolerance import Tolerances, finite_sizes, update_limits
from autotune_lib.specs.array_file import ArrayFile
from autotune_lib.specs.array_spec import ArraySpec
from autotune_lib.specs.shapes import shapes_of
from autotune_lib.specs.space import Configuration, Space

RunDefault = Callable[[Configuration, Sample], Sample]  # returns the sample with its workspaces' guard bands added
_Inputs = dict[str, tuple[Any, Any]]  # per input: the value for kernels (`Guarded` if an array), and the initial value
_Key = tuple[tuple[str, Any], ...]
_PARTS = {"complex64": "float32", "complex128": "float64"}
_SHORT_TOLERANCE = 4  # for 16-bit floats, where the usual tolerance of 1000 would let any number pass


class WrongDefault(ValueError):
    """The default configuration is wrong in a way that shows without a reference."""


class UncheckableResult(ValueError):
    """An expected result holds NaN."""


class ArraySamples:
    """Configurations share the inputs and the reference's results, unless those depend on a parameter."""

    def __init__(
        self,
        space: Space[ArrayFile],
        slots: Sequence[str],
        xp: ModuleType,
        default: Configuration | None = None,
        run_default: RunDefault | None = None,
        by_default: bool = False,
    ) -> None:
        """A spec with no reference needs `run_default`, which launches `default` on a sample.

        With `by_default`, the default's results are expected even where the spec has a reference.
        """
        assert isinstance(space.spec, ArraySpec)
        self._spec, file = space.spec, space.spec.file
        self._space, self._slots, self._xp, self._run_default = space, slots, xp, run_default
        self._by_default = by_default
        self._default = default or space.default()
        self._sizes = {name: int(space.variables[name]) for name in file.sizes}
        self._dtypes = {name: each.dtype or space.dtype for name, each in file.operands.items()}
        read = [each for each in file.operands.values() if each.role != "output"]
        texts = [text for each in read for text in (*(each.shape or ()), each.fill) if isinstance(text, str)]
        self._for_inputs = file.parameters_in(*texts) | wanted_by(self._spec.make_inputs) & file.parameters.keys()
        compared = [file.operands[name] for name in file.written]
        texts = [
            text
            for each in compared
            for text in (*(each.shape or ()) * (each.compare != "sum"), each.expected)
            if isinstance(text, str)
        ]
        named = wanted_by(self._spec.reference if file.reference else None) & file.parameters.keys()
        self._for_results = self._for_inputs | file.parameters_in(*texts) | named
        self._inputs, self._expected = lru_cache(2)(self._new_inputs), lru_cache(2)(self._new_expected)
        self._sample = lru_cache(2)(self._new_sample)

    def of(self, configuration: Configuration) -> Sample:
        return self._sample(_key(self._default | configuration, self._for_results | self._spec.file.shaping))

    def _configuration(self, key: _Key) -> Configuration:
        return self._default | dict(key)

    def _new_inputs(self, key: _Key) -> _Inputs:
        configuration = self._configuration(key)
        shapes = shapes_of(self._spec.file, self._sizes, configuration)
        made = make_inputs(self._spec, self._xp, self._dtypes, configuration | self._sizes, shapes)
        return _guarded(made, shapes)

    def _inputs_of(self, configuration: Configuration) -> _Inputs:
        return self._inputs(_key(configuration, self._for_inputs))

    def _unchecked(self, configuration: Configuration, inputs: _Inputs) -> Sample:
        """Builds a sample whose results have no expected values yet."""
        shapes = shapes_of(self._spec.file, self._sizes, configuration)
        bands = {
            name: inputs[name][0]
            if name in inputs
            else Guarded(name, self._xp.empty(shape, storage_dtype(self._dtypes[name])))
            for name, shape in shapes.items()
        }
        operands = {name: bands[name].array if name in bands else inputs[name][0] for name in self._slots}
        results = {name: Result(operands[name], None, None, self._reader(name)) for name in self._spec.file.written}
        guarded = {name: (operands[name], initial) for name, (_, initial) in inputs.items() if name in shapes}
        remedy = ", which needs `role: updated`"
        return Sample(tuple(operands.values()), results, guarded, remedy, tuple(bands.values()))

    def _new_sample(self, key: _Key) -> Sample:
        configuration = self._configuration(key)
        sample = self._unchecked(configuration, self._inputs_of(configuration))
        for name, check in self._expected(_key(configuration, self._for_results)).items():
            sample.results[name] = replace(sample.results[name], **check)
        return sample

    def _reader(self, name: str) -> Callable[[Array], Array]:
        return partial(_compared, dtype=self._dtypes[name], is_summed=self._spec.file.operands[name].compare == "sum")

    def _new_expected(self, key: _Key) -> dict[str, dict[str, Any]]:
        """For each written operand, the fields of its `Result` that say what is right."""
        spec, configuration = self._spec, self._configuration(key)
        inputs, shapes = self._inputs_of(configuration), shapes_of(spec.file, self._sizes, configuration)
        found = self._computed(configuration, inputs)
        for name in () if self._by_default else spec.file.written:
            if (data := spec.file.operands[name].expected) is not None:
                given = described(spec, name, data, configuration | self._sizes, shapes[name], self._dtypes[name])
                found[name] = self._as_compared(name, self._xp.asarray(given))

        def rerun(share: float, seed: int) -> dict[str, Array]:
            changed = {
                name: perturbed(each, self._dtypes[name], share, name, seed) for name, (_, each) in inputs.items()
            }
            return self._computed(configuration, _guarded(changed, shapes))

        tolerances = Tolerances(rerun if spec.file.reference or self._needs_default else None)
        return {name: self._check_of(name, each, inputs, tolerances) for name, each in found.items()}

    @property
    def _needs_default(self) -> bool:
        """A spec with `check_sizes` is judged by its slow reference only where the default is not offered."""
        file = self._spec.file
        return self._by_default or bool(file.unreferenced and (self._run_default or not file.check_sizes))

    def _computed(self, configuration: Configuration, inputs: _Inputs) -> dict[str, Array]:
        """The results of the default or of the reference, if either is needed."""
        if self._needs_default:
            return self._defaults_results(configuration, inputs)
        if not self._spec.file.reference:
            return {}
        known = {name: _exact(initial, self._dtypes[name]) for name, (_, initial) in inputs.items()}
        shapes = shapes_of(self._spec.file, self._sizes, configuration)
        results = run_reference(self._spec, self._xp, configuration | self._sizes | known, shapes)
        return {name: self._as_compared(name, each) for name, each in results.items()}

    def _as_compared(self, name: str, numbers: Array) -> Array:
        dtype = self._dtypes[name]
        wide = numbers.dtype.name if is_whole(dtype) else _widest(dtype)
        return _compared(
            numbers.astype(wide, order="C", copy=False), wide, self._spec.file.operands[name].compare == "sum"
        )

    def _defaults_results(self, configuration: Configuration, inputs: _Inputs) -> dict[str, Array]:
        assert self._run_default
        path, default = self._spec.path, self._default | {name: configuration[name] for name in self._for_inputs}
        (sample := self._unchecked(default, inputs)).poison_outputs()
        before = {name: each.read(each.array).copy() for name, each in sample.results.items()}
        sample = self._run_default(default, sample)
        if trespass := sample.trespass():
            raise WrongDefault(f"{path}: the default cannot be the standard for the others, because {trespass}")
        if place := sample.unwritten():
            raise WrongDefault(
                f"{path}: the default leaves {place} unwritten. If it writes only a part of that array, "
                "that needs `role: updated`"
            )
        after = {name: each.read(each.array).copy() for name, each in sample.results.items()}
        if all((after[name] == before[name]).all() for name in after):
            raise ValueError(f"{path}: the default changes no operand, so there is nothing to check the others against")
        return after

    def _check_of(self, name: str, expected: Array, inputs: _Inputs, tolerances: Tolerances) -> dict[str, Any]:
        """Returns the fields of an operand's `Result`. The spec's `tolerance` is in units of the dtype's epsilon."""
        spec, operand, dtype, xp = self._spec, self._spec.file.operands[name], self._dtypes[name], self._xp
        if (real := _PARTS.get(dtype, dtype)) in ("float16", "float32") and operand.compare != "sum":
            with np.errstate(over="ignore"):
                rounded = expected.astype(real)  # a number that the type cannot hold is expected as its infinity
            expected = xp.where(xp.isinf(rounded), rounded, expected)
        # NaN marks what was never written, and an infinite sum would hide all of its other terms.
        if xp.isnan(expected).any() or (operand.compare == "sum" and xp.isinf(expected).any()):
            origin = f"{spec.path}: the default's" if self._needs_default else f"{spec.reference_path}:"
            advice = f"give the inputs a `fill`, or make them in {spec.name}_inputs"
            if spec.is_generated:
                origin, advice = f"{spec.name}:", "give the C file an `init_array` that makes suitable inputs"
            raise UncheckableResult(
                f"{origin} {name} holds NaN or has an infinite sum, which cannot be checked: {advice}"
            )
        sizes = finite_sizes(expected)
        if operand.atol or operand.rtol:
            return {"expected": expected, "tolerance": sizes * operand.rtol + operand.atol}
        if is_whole(dtype):
            return {"expected": expected}
        (units,) = self._space.evaluate([spec.file.tolerance], {})
        if dtype.endswith("float16") and "tolerance" not in spec.file.model_fields_set:
            units = _SHORT_TOLERANCE
        if dtype in _PARTS:
            sizes = xp.broadcast_to(sizes.max(axis=-1, keepdims=True), sizes.shape)
        tolerance = tolerances.add(name, expected, sizes, units, epsilon := float(EPSILON[real]))
        check = {"expected": expected, "tolerance": tolerance, "widen": partial(tolerances.widen, name)}
        if name in inputs and operand.compare != "sum":
            check["update_limits"] = update_limits(expected, self._reader(name)(inputs[name][1]), tolerance, epsilon)
        return check


def _guarded(values: Mapping[str, Any], arrays: Collection[str]) -> _Inputs:
    return {name: (Guarded(name, each) if name in arrays else each, each) for name, each in values.items()}


def _key(configuration: Mapping[str, Any], names: Collection[str]) -> _Key:
    return tuple((name, configuration[name]) for name in sorted(names))


def _widest(dtype: str) -> str:
    return "complex128" if dtype in _PARTS else "float64"


def _exact(value: Any, dtype: str) -> Any:
    """Copies an input for the reference, which may write to it. Floating-point numbers become double precision."""
    return as_numbers(value, dtype).astype(dtype if is_whole(dtype) else _widest(dtype))


def _compared(array: Array, dtype: str, is_summed: bool) -> Array:
    """Converts an array to the real numbers that are compared. A complex number's parts go along a new last axis."""
    numbers = as_numbers(array, dtype)
    if dtype == "bool":
        numbers = numbers.view("uint8")  # so that an unwritten element equals neither true nor false
    if is_summed:
        numbers = numbers.sum(dtype=None if is_whole(dtype) else _widest(dtype)).reshape(1)
    if dtype in _PARTS:
        return array_module(array).stack([numbers.real, numbers.imag], axis=-1)
    return numbers.astype("float32") if numbers.dtype == np.float16 else numbers
