"""Refuses a loop nest that cannot be that of a kernel with these operands."""

import math
from collections.abc import Callable, Mapping

from autotune_lib.specs.array_model import ArrayFile
from autotune_lib.specs.nest import Index, Nest, Written, reference_of
from autotune_lib.specs.shapes import Shapes


def check_against_operands(
    nest: Nest, file: ArrayFile, shapes: Shapes, extents: Mapping[str, int], size_of: Callable[[str], float]
) -> None:
    moves_a_result = set[str]()
    for written in nest.written():
        name, indices = written.array, reference_of(written, extents, size_of).indices
        if name not in (*shapes, *file.workspace):
            known = ", ".join((*shapes, *file.workspace))
            raise ValueError(f"nest.references: `{written.text}` names none of the spec's arrays, which are {known}")
        if written.is_target and name in shapes and name not in file.written:
            raise ValueError(f"nest.references: `{written.text}` is written, but the operand {name} is an input")
        if name in shapes:
            _check_reach(written, [_span(index, extents) for index in indices], shapes[name])
        if name in (*file.written, *file.workspace):
            moves_a_result.update(loop for term in (t for each in written.subscripts for t in each) for loop in term)
    for name, loop in nest.loops.items():
        if loop.parallel and name not in moves_a_result:
            raise ValueError(
                f"nest.loops.{name}: it is parallel, but no result is indexed by it, so its iterations would write the "
                "same elements. For a sum that blocks share, use `split: true`"
            )


def _span(index: Index, extents: Mapping[str, int]) -> int:
    """Offsets are left out, as a stencil guards its edges, and a loop's start is not known."""
    return 1 + max((abs(factor) * (extents[name] - 1) for name, factor in index if name in extents), default=0)


def _check_reach(written: Written, spans: list[int], shape: tuple[int, ...]) -> None:
    count, shown = len(written.subscripts), f"the operand {written.array} has the shape {list(shape)}"
    if count != len(shape) and 1 not in (count, len(shape)):
        raise ValueError(f"nest.references: `{written.text}` has {count} indices, but {shown}")
    is_alike = len(spans) == len(shape)
    if any(map(int.__gt__, spans, shape)) if is_alike else math.prod(spans) > math.prod(shape):
        raise ValueError(f"nest.references: `{written.text}` runs over {spans} elements, but {shown}")
