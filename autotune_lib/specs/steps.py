"""The launches of one configuration: what each compiles, and how it is launched."""

import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, lru_cache
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from autotune_lib import paths
from autotune_lib.gpu.compiler import Build
from autotune_lib.gpu.kernel import Geometry
from autotune_lib.matrix.dtypes import item_bytes
from autotune_lib.specs.array_file import ArrayFile
from autotune_lib.specs.array_spec import ArraySpec
from autotune_lib.specs.expressions import evaluate
from autotune_lib.specs.macros import in_cpp, spelt
from autotune_lib.specs.space import Configuration, Space
from autotune_lib.specs.spec import Spec

_Items = tuple[tuple[str, Any], ...]
_KINDS = {"float32": "f", "float64": "d", "bool": "i", "pointer": "p"}  # as cuda/binding/signature.cuh has them
_C_TYPES = {
    **{"pointer": "void*", "float16": "_Float16", "float32": "float", "float64": "double"},
    **{"complex64": "float _Complex", "complex128": "double _Complex", "uint64": "unsigned long long"},
}


class Unit(NamedTuple):
    """The arguments of a device's `compile`."""

    source: str
    kernel: str
    build: Build


class KernelLaunch(NamedTuple):
    unit: Unit
    geometry: Geometry


def steps_of(space: Space[Any], configuration: Configuration, sizes: Mapping[str, int]) -> list[KernelLaunch]:
    """The launches in their order. `sizes` are those of a sparse kernel's format."""
    units = units_of(space, configuration)
    return [KernelLaunch(unit, space.geometry(configuration, sizes, step)) for step, unit in enumerate(units)]


def units_of(space: Space[Any], configuration: Configuration) -> list[Unit]:
    """What to compile for each launch. Launches with the same source share a binary, and so their global variables.

    A user's kernel on plain arrays also gets compile-time checks of its signature and its constant memory.
    """
    spec, file = space.spec, space.spec.file
    if not spec.follows_kernel_tuner:
        source = _source(spec, space.dtype, (*space.variables.items(),), (*configuration.items(),))
        return [Unit(source, spec.name, spec.build([spec.name]))]
    constants = [_constants(space, configuration, step) for step in range(len(file.launches))]
    kernels = [_with_values(file.kernel_of(step), each) for step, each in enumerate(constants)]
    sources = [spec.render(space.dtype, each) for each in constants]

    def is_alike(one: int, other: int) -> bool:
        """Launches that are tuned one by one are compiled apart, so that a trial compiles only what it changes."""
        return not file.one_by_one or kernels[one] == kernels[other]

    units, mark = [], f"#line 1 {json.dumps(spec.path.name)}"
    for place, (source, kernel) in enumerate(zip(sources, kernels, strict=True)):
        sharing = [step for step, other in enumerate(sources) if other == source and is_alike(place, step)]
        checks = [
            *(_signature_check(space, step, kernels[step]) for step in sharing),
            *_constant_memory_checks(space, configuration),
        ]
        if file.is_c:
            entries = (_entry(space, step, kernels[step]) for step in sharing)
            lines = [
                in_cpp(_header("signature"), _header("call")),
                source,
                mark,
                in_cpp(*checks),
                _header("entry"),
                *entries,
            ]
            units.append(Unit("\n".join(lines), f"autotune_entry_{place}", spec.build(())))
            continue
        symbols = [*(kernels[step] for step in sharing), *(f"&{name}" for name in file.in_constant_memory.values())]
        lines = [_header("signature"), source, mark, *checks]
        units.append(Unit("\n".join(lines), kernel, spec.build(symbols)))
    return units


@lru_cache(maxsize=256)
def _source(spec: Spec[Any], dtype: str, variables: _Items, configuration: _Items) -> str:
    """Renders a source. It is cached, as every new matrix needs the same few sources, those of the general kernels."""
    return Space(spec, dtype, dict(variables)).source(dict(configuration))


def in_order(space: Space[ArrayFile], configuration: Configuration) -> Iterator[tuple[int, Geometry, dict[str, int]]]:
    """Each launch of a call, as its place in the spec's list, its geometry, and its arguments that are expressions."""
    file = space.spec.file
    own = [
        [text for text in file.arguments_of(step) if text in file.derived_arguments] for step in range(len(file.launch))
    ]

    def body(steps: Sequence[int], counters: dict[str, int]) -> Iterator[tuple[int, Geometry, dict[str, int]]]:
        values, depth = space.values(configuration, counters), len(counters)
        for names, group in groupby(steps, lambda step: file.launch[step].inside[depth : depth + 1]):
            if names:
                loop, inner = file.loops[names[0]], list(group)
                first, last, stride = (int(evaluate(text, values)) for text in (loop.first, loop.last, loop.step))
                for value in range(first, last + 1, max(1, stride)):
                    yield from body(inner, counters | {names[0]: value})
                continue
            for step in group:
                if evaluate(file.launch[step].when or "1", values):
                    numbers = {text: int(evaluate(text, values)) for text in own[step]}
                    yield step, space.geometry(configuration, counters, step), numbers

    return body(range(len(file.launch)), {})


def derived_arguments(space: Space[Any], configuration: Configuration) -> dict[str, np.int32]:
    """The value of each argument that is an expression, by its text."""
    texts = space.spec.file.derived_arguments
    values = dict(zip(texts, space.evaluate(texts, configuration), strict=True))
    for text, value in values.items():
        if value != int(value) or not -(2**31) <= value < 2**31:
            raise ValueError(f"{space.spec.path}: arguments: `{text}` is {value}, which is not an int")
    return {text: np.int32(value) for text, value in values.items()}


def constant_bytes(space: Space[ArrayFile], configuration: Configuration) -> dict[str, int]:
    """The size of each operand in constant memory."""
    operands = {name: space.spec.file.operands[name] for name in space.spec.file.in_constant_memory}
    return {
        name: math.prod(map(int, space.evaluate(each.shape or (), configuration)))
        * item_bytes(each.dtype or space.dtype)
        for name, each in operands.items()
    }


@cache
def _header(name: str) -> str:
    return (paths.KERNELS / "binding" / f"{name}.cuh").read_text("utf-8")


def _constants(space: Space[ArrayFile], configuration: Configuration, step: int) -> Configuration:
    """The constants of one launch: Kernel Tuner's macros for its grid, the configuration's, and its own `defines`."""
    geometry = space.geometry(configuration, {}, step)
    sides = {"grid": geometry.grid, "block": geometry.block}
    macros = {f"{kind}_size_{axis}": n for kind, counts in sides.items() for axis, n in zip("xyz", counts, strict=True)}
    assert isinstance(space.spec, ArraySpec)
    macros = {name: value for name, value in (macros | {"kernel_tuner": 1}).items() if name in space.spec.launch_macros}
    return macros | space.constants(space.in_launch(configuration, step))


def _with_values(kernel: str, constants: Configuration) -> str:
    """Turns `scale<tile>` into `scale<32>`."""
    return re.sub(r"\b[A-Za-z]\w*", lambda word: spelt(constants.get(word[0], word[0])), kernel)


def _dtypes_of_arguments(space: Space[ArrayFile], step: int) -> list[str]:
    """The dtype of each argument of a launch, or "pointer" for an array."""
    file = space.spec.file

    def dtype(name: str) -> str:
        if not (operand := file.operands.get(name)) or operand.shape:
            return "int32" if name in file.derived_arguments else "pointer"
        return operand.dtype or space.dtype

    return list(map(dtype, file.arguments_of(step)))


def _signature_check(space: Space[ArrayFile], step: int, kernel: str) -> str:
    """A static_assert that the kernel takes the spec's arguments.

    A mismatch could give the same wrong result in every configuration, so comparing them would not find it.
    """
    kinds = "".join(_KINDS.get(each, "i" if "int" in each else "x") for each in _dtypes_of_arguments(space, step))
    message = f"{kernel} does not take the spec's arguments: {', '.join(space.spec.file.arguments_of(step))}"
    return f'static_assert(decltype(autotune_signature({kernel}))::autotune_fit("{kinds}"), {json.dumps(message)});'


def _entry(space: Space[ArrayFile], step: int, kernel: str) -> str:
    """A function that calls a kernel on the host with the arguments in a buffer. See cuda/binding/entry.cuh."""
    dtypes = enumerate(_dtypes_of_arguments(space, step))
    arguments = ", ".join(f"AUTOTUNE_SLOT({_C_TYPES.get(dtype, 'long long')}, {place})" for place, dtype in dtypes)
    return f"AUTOTUNE_ENTRY(autotune_entry_{step}, ({kernel}), ({arguments}))"


def _constant_memory_checks(space: Space[ArrayFile], configuration: Configuration) -> list[str]:
    symbols = space.spec.file.in_constant_memory
    return [
        f'static_assert(sizeof({symbols[name]}) >= {count}, "{symbols[name]} is too small for {name}");'
        for name, count in constant_bytes(space, configuration).items()
    ]
