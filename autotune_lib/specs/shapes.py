"""From the sizes of a kernel on plain arrays to its operands' shapes, and back."""

import bisect
from collections.abc import Mapping

from autotune_lib.matrix.csr import MAX_SIZE
from autotune_lib.specs.array_model import ArrayFile
from autotune_lib.specs.expressions import evaluate, names_in, number_of
from autotune_lib.specs.space import Configuration, Values

Shapes = Mapping[str, tuple[int, ...]]


def shapes_of(file: ArrayFile, sizes: Mapping[str, int], configuration: Configuration) -> dict[str, tuple[int, ...]]:
    """`configuration` needs only the parameters that shapes depend on."""
    values = Values(file.terms, {**sizes, **{name: number_of(each) for name, each in configuration.items()}}, evaluate)
    shapes = {name: tuple(int(evaluate(side, values)) for side in sides) for name, sides in file.arrays.items()}
    for name, shape in shapes.items():
        if min(shape) < 0:
            raise ValueError(f"with {dict(sizes)}, {name} would have the shape {shape}")
    return shapes


def sizes_of(file: ArrayFile, shapes: Shapes, given: Mapping[str, int]) -> dict[str, int]:
    """Each from the first of these arrays that has it as a side, or else from a side such as `n + 1`."""
    sides: list[tuple[str, int]] = []
    for name, shape in shapes.items():
        if len(shape) != len(texts := file.arrays[name]):
            raise ValueError(f"{name} has shape {shape}: it must be [{', '.join(texts)}]")
        if max(shape) > MAX_SIZE:
            raise ValueError(f"{name} has shape {shape}: the limit for a side is {MAX_SIZE:,}")
        sides += zip(texts, shape, strict=True)
    found = {text: length for text, length in reversed(sides) if text in file.sizes} | dict(given)
    for text, length in sides * len(file.sizes):
        unknown = file.behind(names_in(text)) - file.terms.keys() - found.keys()
        if len(unknown) == 1 and (name := unknown.pop()) in file.sizes:
            found |= _solved(file, text, length, name, found)
    if missing := [name for name in file.sizes if name not in found]:
        if any(missing[0] in shape for shape in file.arrays.values()):
            raise ValueError(f"only an output tells the size {missing[0]}: pass that too")
        raise ValueError(f"these arrays do not tell the size {missing[0]}: pass {missing[0]}=... too")
    return {name: found[name] for name in file.sizes}


def _solved(file: ArrayFile, side: str, length: int, name: str, known: Mapping[str, int]) -> dict[str, int]:
    """The one size that gives the side its length, if the side grows with it."""

    def length_at(size: int) -> int:
        return int(evaluate(side, Values(file.terms, {**known, name: size}, evaluate)))

    try:
        size = bisect.bisect_left(range(MAX_SIZE), length, key=length_at)
        return {name: size} if length_at(size) == length != length_at(size + 1) else {}
    except ValueError:
        return {}
