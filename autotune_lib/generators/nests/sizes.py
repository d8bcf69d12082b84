"""The sizes at which a nest is tuned unless the user gives others, and the small ones at which it is checked."""

import re
from collections.abc import Mapping, Sequence

import islpy as isl

from autotune_lib.generators.expressions import CONSTANT, applied, linear, names_in
from autotune_lib.generators.nests.model import Nest
from autotune_lib.generators.nests.preprocessing import Declaration
from autotune_lib.generators.nests.sets import DIM, TRUE, set_of

Sizes = dict[str, int]
_TUNED_WORK, _MOST_ELEMENTS, _STEPS = 2**33, 2**24, 100
_CHECKED_WORK, _LARGEST_CHECKED, _CHECKED_STEPS = 3_000_000, 139, 11
# For each check, the share of the largest checked size that each of the nest's sizes gets in turn.
_SHARES = (1.0, 0.55, 0.5, 0.3), (0.25, 0.6, 0.35, 1.0), (0.5, 0.2, 0.15, 0.1)


def numbers_in_main(declarations: Sequence[Declaration]) -> Sizes:
    """The whole numbers that `main` gives to its variables."""
    code = "".join(each.code for each in declarations if each.function == "main")
    return {name: int(value) for name, value in re.findall(r"\b(\w+)\s*=\s*\(?([1-9]\d{0,8})\)?\s*[;,]", code)}


def _in_shapes(nest: Nest) -> set[str]:
    return names_in(*(side for each in nest.parameters for side in each.sides))


def _depth(nest: Nest) -> int:
    return max(1, *(len(each.loops) for each in nest.statements))


def _nearest(allowed: isl.Set, names: Sequence[str], wanted: Mapping[str, int]) -> Sizes | None:
    """Allowed sizes of at least 1: the wanted ones, or else smaller ones, or larger ones."""

    def within(*signs: str) -> isl.Set:
        tests = [applied(">=", each, 1) for each in names] + [
            applied(sign, each, wanted[each]) for sign in signs for each in names
        ]
        own = [f"x{place}_" for place in range(len(names))]
        points = set_of(applied("&&", TRUE, *tests, *map(applied, ["=="] * len(names), own, names)), own)
        return points.intersect_params(allowed).project_out_all_params()

    for points, end in ((within("<="), isl.Set.lexmax), (within(">="), isl.Set.lexmin), (within(), isl.Set.lexmin)):
        if not points.is_empty():
            point = end(points).sample_point()
            return {name: point.get_coordinate_val(DIM, place).to_python() for place, name in enumerate(names)}
    return None


def tuned_sizes(nest: Nest, in_main: Mapping[str, int]) -> Sizes:
    """Those of the file's `main`, or else those of its constant sides, or else some that keep a GPU busy."""
    rank, in_shapes = max(len(each.sides) for each in nest.parameters), _in_shapes(nest)
    side = 2 ** min((_TUNED_WORK.bit_length() - 1) // _depth(nest), (_MOST_ELEMENTS.bit_length() - 1) // rank)
    wanted = {each: side if each in in_shapes else _STEPS for each in nest.sizes}
    for variable in (each for each in nest.parameters if not each.is_flat):
        for declared, own in zip(variable.declared, variable.sides, strict=True):
            length, form = linear(declared) if declared else None, linear(own) or {}
            if length and length.keys() == {CONSTANT} and len(names := form.keys() - {CONSTANT}) == 1:
                wanted[min(names)] = max(1, (length[CONSTANT] - form.get(CONSTANT, 0)) // form[min(names)])
    wanted = {name: in_main.get(nest.variables[name].spelling, each) for name, each in wanted.items()}
    if (found := _nearest(nest.valid, nest.sizes, wanted)) is None:
        raise ValueError(f"{nest.function} goes outside an array unless a size is 0")
    return found


def checked_sizes(nest: Nest, fits: isl.Set, tuned: Sizes) -> list[Sizes]:
    """Sizes that are no multiples of a tile, and at which the original C ends in a moment."""
    largest, in_shapes, found = min(_LARGEST_CHECKED, round(_CHECKED_WORK ** (1 / _depth(nest)))), _in_shapes(nest), []
    for shares in _SHARES:
        sides = {
            name: round(largest * shares[place % len(shares)]) | 1
            for place, name in enumerate(each for each in nest.sizes if each in in_shapes)
        }
        wanted = {name: min(each, sides.get(name, _CHECKED_STEPS)) for name, each in tuned.items()}
        if (sizes := _nearest(fits, nest.sizes, wanted)) is not None and sizes not in found:
            found.append(sizes)
    return found
