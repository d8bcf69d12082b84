"""Makes the programs of a sparse kernel, of a kernel on plain arrays, and of a composite."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from autotune_lib import paths
from autotune_lib.gpu.device import Device
from autotune_lib.gpu.launcher import slots_of, taking_complex
from autotune_lib.matrix.csr import Array
from autotune_lib.matrix.dtypes import item_bytes, packed_stride
from autotune_lib.matrix.formats import FORMATS
from autotune_lib.matrix.formats.stored import Stored
from autotune_lib.ops import OPERATIONS
from autotune_lib.ops.operation import Composite, Step
from autotune_lib.programs.overlap import function_of, with_wait
from autotune_lib.programs.program import (
    Argument,
    ConstantCopy,
    KernelNode,
    Launch,
    Node,
    Program,
    RoutineNode,
    check_fits,
)
from autotune_lib.programs.sequence import sequence_program
from autotune_lib.specs.array_file import ArrayFile
from autotune_lib.specs.space import Configuration, Space
from autotune_lib.specs.spec import Spec
from autotune_lib.specs.steps import KernelLaunch, constant_bytes, derived_arguments, steps_of

Slots = Mapping[str, str]
_Items = tuple[tuple[str, Any], ...]
COMBINING = -1  # the ending of an SpMV kernel that adds multiples of two vectors
_FUSED_SLOTS = dict.fromkeys(("x", "y", "partner", "sums"), "Q")  # as in cuda/include/spmv_output.cuh


@lru_cache(maxsize=256)
def _laid_out(spec: Spec[Any], dtype: str, *named: _Items) -> tuple[KernelLaunch, Mapping[str, int]]:
    """A sparse kernel's launch and workspace for these variables, this configuration and these sizes of its format."""
    variables, configuration, sizes = map(dict, named)
    space = Space(spec, dtype, variables)
    return steps_of(space, configuration, sizes)[0], space.workspace_bytes(configuration, sizes)


def sparse_program(
    device: Device,
    space: Space[Any],
    configuration: Configuration,
    stored: Stored,
    given: Mapping[str, Any],
    slots: Slots,
    stand_ins: Mapping[str, Array],
    overlaps: bool = False,
) -> Program:
    """`given` are the kernel's arguments from the matrix, by name. `stand_ins` take the place of some slots."""
    spec, items = space.spec, (tuple(each.items()) for each in (space.variables, configuration, stored.sizes))
    # A user's headers are read from disk each time.
    (unit, geometry), workspace = (_laid_out if spec.is_shipped else _laid_out.__wrapped__)(spec, space.dtype, *items)
    check_fits(device, geometry)
    unit = with_wait(unit) if overlaps else unit
    function = function_of(device, unit, overlaps)
    sizes = {**stored.workspace_bytes, **workspace}
    buffers = {f"workspace.{name}": size for name, size in sizes.items()} if any(sizes.values()) else {}
    named = {**given, **{name: f"workspace.{name}" if buffers else np.uint64(0) for name in sizes}}
    arguments = [*(named[name] for name in spec.file.arguments), *(stand_ins.get(slot, slot) for slot in slots)]
    is_whole = FORMATS[spec.file.format.name].values_in
    own = [array for name, array in given.items() if is_whole or name in (*stored.arrays, "entry_rows")]

    variants: dict[int, Program] = {}

    def with_inner_products(count: int) -> Program:
        if count not in variants:
            fused = Space(spec, space.dtype, {**space.variables, "inner_products": count})
            variants[count] = sparse_program(device, fused, configuration, stored, given, _FUSED_SLOTS, {})
        return variants[count]

    return Program(
        device,
        slots,
        [KernelNode(unit, function, geometry, arguments, spec.is_shipped)],
        buffers,
        [stored],
        sum(array.nbytes for array in own if array.ndim),
        with_inner_products=with_inner_products if spec.is_shipped and spec.names("inner_products") else None,
    )


def fusing(product: Program, ending: int) -> Program | None:
    """Returns the form of an SpMV program whose kernel does more at its end, or None if it has no such form.

    `ending` is the number of inner products that it is to sum, or COMBINING. With 0 the program stays as it is.
    """
    if not (ending and product.with_inner_products):
        return None if ending else product
    if ending != COMBINING:
        return product.with_inner_products(ending)
    (kernel,), number = product.nodes, product.slots["alpha"]
    assert isinstance(kernel, KernelNode)
    slots = {"x": "Q", "y": "Q", "alpha": number, "first": "Q", "of_first": number, "second": "Q", "of_second": number}
    unit = kernel.unit._replace(source=combining_source(kernel.unit.source))
    arguments = [*kernel.arguments[: -len(product.slots)], *slots]
    node = kernel._replace(unit=unit, function=product.device.compile(*unit), arguments=arguments)
    return dataclasses.replace(product, slots=slots, nodes=[node], with_inner_products=None)


@lru_cache(maxsize=256)
def combining_source(source: str) -> str:
    """Puts spmv_combining.cuh before the branches of spmv_output.cuh, so that the kernel's own text stays as tuned."""
    header = (paths.HEADERS / "spmv_combining.cuh").read_text("utf-8")
    return source.replace("#if inner_products", f"#if 1\n{header}#elif inner_products", 1)


def array_program(device: Device, space: Space[ArrayFile], configuration: Configuration, slots: Slots) -> Program:
    """A call copies its operands for constant memory, and then launches each step."""
    file, steps = space.spec.file, steps_of(space, configuration, {})
    for step in () if file.is_c else steps:
        check_fits(device, step.geometry)
    if file.has_control_flow:
        return sequence_program(device, space, configuration, [each.unit for each in steps], slots)
    derived = {text: np.int64(value) for text, value in derived_arguments(space, configuration).items()}
    nodes: list[Node] = [
        ConstantCopy(source, file.in_constant_memory[name], size_bytes, [name])
        for source in dict.fromkeys(step.unit.source for step in steps if not file.is_c)
        for name, size_bytes in constant_bytes(space, configuration).items()
    ]
    for place, (unit, geometry) in enumerate(steps):
        names, function = file.arguments_of(place), device.compile(*unit)
        arguments = [name if name in slots else derived.get(name, name) for name in names]
        if file.is_c:
            nodes.append(RoutineNode(partial(_c_call, function, "".join(slots.get(n, "q") for n in names)), arguments))
        else:
            nodes.append(KernelNode(unit, function, geometry, arguments))
    buffers = space.workspace_bytes(configuration, {})
    return Program(device, slots, nodes, buffers, has_own_modules=not file.is_c and len(nodes) > 1)


def _c_call(function: Any, codes: str) -> Launch:
    pack = slots_of(codes).pack
    return taking_complex(lambda _, *values: function(pack(*values)), codes)


def composite_program(device: Device, composite: Composite, steps: Sequence[Program], slots: Slots) -> Program:
    """`steps` are the programs of the composite's steps. Their buffers join its temporaries."""
    temporaries, nodes = composite.temporaries, list[Node]()
    buffers = {name: math.prod(shape) * item_bytes(dtype) for name, (shape, dtype) in temporaries.items()}
    strides = {f"{name}.stride": np.uint32(packed_stride(*each)) for name, each in temporaries.items()}
    for (name, step), program in zip(composite.steps.items(), steps, strict=True):
        own = {buffer: f"{name}.{buffer}" for buffer in program.buffers}
        buffers |= {own[buffer]: size for buffer, size in program.buffers.items()}
        nodes += program.nodes_on(_operands(step, program.slots, strides) | own)
    formats = [each for program in steps for each in program.formats]
    return Program(device, slots, nodes, buffers, formats, sum(program.held_bytes for program in steps))


def _operands(step: Step, slots: Slots, strides: Mapping[str, np.uint32]) -> dict[str, Argument]:
    """What the composite passes for each of a step's slots. Any other array is absent, and a number has its default."""
    operation, found = OPERATIONS[step.case.op], dict[str, Argument]()
    defaults = dict(zip((each.name for each in operation.numbers), operation.default_numbers(step.case), strict=True))
    for slot, code in slots.items():
        name, dot, part = slot.partition(".")
        if name in step.operands:
            found[slot] = strides.get(outer := step.operands[name] + dot + part, outer)
        else:
            found[slot] = np.dtype(code).type(defaults.get(slot, 0))
    return found
