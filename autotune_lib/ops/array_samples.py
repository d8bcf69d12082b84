"""What each configuration of a kernel on plain arrays is launched on, and what it must give."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import lru_cache, partial
from types import ModuleType
from typing import Any

import numpy as np

from autotune_lib.gpu.aligned import aligned_copy
from autotune_lib.matrix.csr import Array, array_module
from autotune_lib.matrix.dtypes import EPSILON, storage_dtype
from autotune_lib.ops.array_inputs import as_numbers, described, is_whole, make_inputs
from autotune_lib.ops.array_reference import run_reference, wanted_by
from autotune_lib.ops.sample import Result, Sample
from autotune_lib.specs.array_model import ArrayFile
from autotune_lib.specs.array_spec import ArraySpec
from autotune_lib.specs.shapes import shapes_of
from autotune_lib.specs.space import Configuration, Space

RunDefault = Callable[[Configuration, Sample], None]
_Key = tuple[tuple[str, Any], ...]
_PARTS = {"complex64": "float32", "complex128": "float64"}
_SHORT_TOLERANCE = 4  # for 16 bits, where the usual 1000 would let any number pass


class ArraySamples:
    """Configurations share the inputs and the reference's results, unless those depend on a parameter."""

    def __init__(
        self,
        space: Space[ArrayFile],
        slots: Sequence[str],
        xp: ModuleType,
        default: Configuration | None = None,
        run_default: RunDefault | None = None,
    ) -> None:
        """A spec with no reference needs `run_default`, which launches `default` on a sample."""
        assert isinstance(space.spec, ArraySpec)
        self._spec, file = space.spec, space.spec.file
        self._space, self._slots, self._xp, self._run_default = space, slots, xp, run_default
        self._default = default or space.default()
        self._sizes = {name: int(space.facts[name]) for name in file.sizes}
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

    def _new_inputs(self, key: _Key) -> dict[str, tuple[Any, Any]]:
        """Each as kernels get it, and as it was at the start."""
        configuration = self._configuration(key)
        shapes = shapes_of(self._spec.file, self._sizes, configuration)
        made = make_inputs(self._spec, self._xp, self._dtypes, configuration | self._sizes, shapes)
        return {name: (self._copy(each) if name in shapes else each, each) for name, each in made.items()}

    def _copy(self, array: Array) -> Array:
        return aligned_copy(array) if self._spec.file.is_c else array.copy()

    def _unchecked(self, configuration: Configuration) -> Sample:
        """Its results have nothing to be compared with yet."""
        inputs, shapes = (
            self._inputs(_key(configuration, self._for_inputs)),
            shapes_of(self._spec.file, self._sizes, configuration),
        )
        operands = {
            name: inputs[name][0]
            if name in inputs
            else self._copy(self._xp.empty(shapes[name], storage_dtype(self._dtypes[name])))
            for name in self._slots
        }
        results = {name: Result(operands[name], None, None, self._reader(name)) for name in self._spec.file.written}
        guarded = {name: pair for name, pair in inputs.items() if name in shapes}
        return Sample(tuple(operands.values()), results, guarded, remedy=", which needs `role: updated`")

    def _new_sample(self, key: _Key) -> Sample:
        configuration = self._configuration(key)
        sample, expected = self._unchecked(configuration), self._expected(_key(configuration, self._for_results))
        sample.results.update(
            {name: Result(each.array, *expected[name], each.read) for name, each in sample.results.items()}
        )
        return sample

    def _reader(self, name: str) -> Callable[[Array], Array]:
        return partial(_compared, dtype=self._dtypes[name], is_summed=self._spec.file.operands[name].compare == "sum")

    def _new_expected(self, key: _Key) -> dict[str, tuple[Array, Array | None]]:
        """For each written operand its values, and how far off each may be."""
        spec, file, configuration = self._spec, self._spec.file, self._configuration(key)
        known, shapes = configuration | self._sizes, shapes_of(file, self._sizes, configuration)
        found = self._defaults_results(configuration) if file.unreferenced else {}
        if file.reference:
            inputs = self._inputs(_key(configuration, self._for_inputs))
            known |= {name: _exact(initial, self._dtypes[name]) for name, (_, initial) in inputs.items()}
            found = {
                name: self._as_compared(name, each)
                for name, each in run_reference(spec, self._xp, known, shapes).items()
            }
        for name in file.written:
            if (data := file.operands[name].expected) is not None:
                given = described(spec, name, data, configuration | self._sizes, shapes[name], self._dtypes[name])
                found[name] = self._as_compared(name, self._xp.asarray(given))
        return {name: (each, self._tolerance(name, each)) for name, each in found.items()}

    def _as_compared(self, name: str, numbers: Array) -> Array:
        dtype = self._dtypes[name]
        wide = numbers.dtype.name if is_whole(dtype) else _widest(dtype)
        return _compared(
            numbers.astype(wide, order="C", copy=False), wide, self._spec.file.operands[name].compare == "sum"
        )

    def _defaults_results(self, configuration: Configuration) -> dict[str, Array]:
        assert self._run_default
        default = self._default | {name: configuration[name] for name in self._for_inputs}
        (sample := self._unchecked(default)).spoil()
        before = {name: each.read(each.array).copy() for name, each in sample.results.items()}
        self._run_default(default, sample)
        after = {name: each.read(each.array).copy() for name, each in sample.results.items()}
        if all((after[name] == before[name]).all() for name in after):
            raise ValueError(
                f"{self._spec.path}: the default changes no operand, so there is nothing to check the others against"
            )
        return after

    def _tolerance(self, name: str, expected: Array) -> Array | None:
        """The spec's `tolerance` is in units of the type, on the scale of the value and of its array."""
        spec, operand, dtype = self._spec, self._spec.file.operands[name], self._dtypes[name]
        if not self._xp.isfinite(size := abs(expected.astype("float64"))).all():
            if not spec.file.reference:
                raise ValueError(
                    f"{spec.path}: the default leaves numbers in {name} that are not finite. "
                    "If it writes only a part of it, that needs `role: updated`"
                )
            raise ValueError(f"{spec.reference_path}: {name} is not finite: make inputs in {spec.name}_inputs")
        if operand.atol or operand.rtol:
            return size * operand.rtol + operand.atol
        if is_whole(dtype):
            return None
        (units,) = self._space.evaluate([spec.file.tolerance], {})
        if dtype.endswith("float16") and "tolerance" not in spec.file.model_fields_set:
            units = _SHORT_TOLERANCE
        return (size + (size * size).mean() ** 0.5) * float(units * EPSILON[_PARTS.get(dtype, dtype)])


def _key(configuration: Mapping[str, Any], names: Collection[str]) -> _Key:
    return tuple((name, configuration[name]) for name in sorted(names))


def _widest(dtype: str) -> str:
    return "complex128" if dtype in _PARTS else "float64"


def _exact(value: Any, dtype: str) -> Any:
    """A copy, which the reference may write to."""
    return as_numbers(value, dtype).astype(dtype if is_whole(dtype) else _widest(dtype))


def _compared(array: Array, dtype: str, is_summed: bool) -> Array:
    """Real numbers, with a complex one's parts along a last axis."""
    numbers = as_numbers(array, dtype)
    if dtype == "bool":
        numbers = numbers.view("uint8")  # so that one which was never written is neither true nor false
    if is_summed:
        numbers = numbers.sum(dtype=None if is_whole(dtype) else _widest(dtype)).reshape(1)
    if dtype in _PARTS:
        return array_module(array).stack([numbers.real, numbers.imag], axis=-1)
    return numbers.astype("float32") if numbers.dtype == np.float16 else numbers
