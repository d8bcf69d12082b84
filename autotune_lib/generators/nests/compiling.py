"""The steps from a file's declarations to its kernels."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import islpy as isl

from autotune_lib.generators.expressions import whole
from autotune_lib.generators.nests.blas import gemm_of
from autotune_lib.generators.nests.kernels.points import points_launch
from autotune_lib.generators.nests.kernels.products import contraction_of, product_launch
from autotune_lib.generators.nests.kernels.sums import sum_launch
from autotune_lib.generators.nests.kernels.wavefronts import wavefront_launches
from autotune_lib.generators.nests.kernels.windows import stencil_launches
from autotune_lib.generators.nests.kernels.writer import Generated, Launch, Repeat, Writer
from autotune_lib.generators.nests.mapping import steps_of
from autotune_lib.generators.nests.parsing import nest_of
from autotune_lib.generators.nests.parts import HostLoop, Step, kernels_in
from autotune_lib.generators.nests.preprocessing import Declaration
from autotune_lib.generators.nests.privatising import privatise
from autotune_lib.generators.nests.sets import range_of
from autotune_lib.generators.nests.shapes import with_shapes
from autotune_lib.generators.nests.stencils import stencil_of
from autotune_lib.generators.nests.storage import Storage

MAX_KERNELS = 24


class Compiled(NamedTuple):
    generated: Generated
    fits: isl.Set  # the sizes at which the original C keeps within the arrays that it declares with constant sides
    gemm: dict[str, Any] | None


def compiled(name: str, declarations: Sequence[Declaration], function: Declaration) -> Compiled:
    fits = with_shapes(nest := nest_of(declarations, function))
    privatise(nest)
    if not nest.statements:
        raise ValueError(f"{nest.function} writes to none of its arrays")
    kernels = kernels_in(steps := steps_of(nest.statements))
    if not any(part.dimensions or part.summed for each in kernels for part in each.parts):
        deepest = max(nest.statements, key=lambda each: len(each.loops))
        why = "no loop has independent iterations, or is one statement's sum, product, greatest or least value"
        raise ValueError(f"{deepest.line}: {nest.function} has no parallelism that can be found: {why}")
    if len(kernels) > MAX_KERNELS:
        raise ValueError(f"{nest.function} needs more than the limit of {MAX_KERNELS} kernels: divide it")
    generated = Generated(name, nest, storage := Storage(nest, steps))
    generated.workspace = {
        each: storage.size_bytes(each) for each in storage.sides if not nest.variables[each].is_parameter
    }
    generated.launches = list(_launches(generated, steps, ()))
    return Compiled(generated, fits, gemm_of(nest, steps))


def _launches(generated: Generated, steps: Sequence[Step], counters: tuple[str, ...]) -> Iterator[Launch | Repeat]:
    for step in steps:
        if isinstance(step, HostLoop):
            if step.axes:
                yield wavefront_launches(Writer(generated, step.statements, (*counters, step.counter), True), step)
            elif stencil := stencil_of(step, generated.storage):
                yield stencil_launches(Writer(generated, step.statements, counters, True), stencil)
            else:
                body = list(_launches(generated, step.body, (*counters, step.counter)))
                yield Repeat(step.counter, range_of(step.values), whole(step.step), body)
            continue
        writer, part = Writer(generated, step.statements, counters, bool(counters)), step.parts[0]
        if contraction := contraction_of(part):
            yield product_launch(writer, contraction)
        else:
            yield sum_launch(writer, part) if part.summed else points_launch(writer, step)
