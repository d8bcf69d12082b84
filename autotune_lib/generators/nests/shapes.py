"""Works out the arrays' shapes, splits flat indices into one for each side, and finds the sizes that are valid."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import islpy as isl

from autotune_lib.generators.expressions import (
    CONSTANT,
    Access,
    Apply,
    Expression,
    Name,
    applied,
    linear,
    names_in,
    of_linear,
    parts_of,
    whole,
)
from autotune_lib.generators.nests.model import Nest, Statement, Variable
from autotune_lib.generators.nests.parsing import why_not_affine
from autotune_lib.generators.nests.sets import (
    DIM,
    PARAMETER,
    NotAffine,
    cells_of,
    function_of,
    parameters_where,
    set_of,
    test_for,
    union,
    value_of,
)

_LARGE = 64  # sizes from here on show a nest's usual form
_CARRIES = (0, 1, -1, 2, -2)
_Term = tuple[Expression, tuple[Expression, ...]]  # an affine factor, times expressions in the sizes


def with_shapes(nest: Nest) -> isl.Set:
    """Gives each array parameter its sides. Returns the sizes at which the C keeps within its constant sides too."""
    for variable in (each for each in nest.variables.values() if len(each.declared) == 1):
        _split_flat_indices(nest, variable)
    cells = defaultdict[str, list[tuple[Statement, isl.Set]]](list)
    for statement in nest.statements:
        try:
            for access, touched in statement.accesses:
                if not touched.intersect_params(nest.valid).is_empty():
                    cells[access.array].append((statement, touched.range()))
        except NotAffine as error:
            raise ValueError(
                f"{statement.line}: {why_not_affine(error.part, nest.variables)}, and an index must be affine"
            ) from None
    large = nest.valid & parameters_where(*(applied(">=", each, _LARGE) for each in nest.sizes))
    arrays, fits = [each for each in nest.variables.values() if each.declared], nest.valid
    reaches = {name: _reaches(union(each for _, each in found), nest, large) for name, found in cells.items()}
    for variable in arrays:
        if variable.is_parameter:
            variable.sides = [
                _side(nest, variable, dim, reaches) for dim in range(len(variable.sides or variable.declared))
            ]
        for statement, touched in cells[variable.name]:
            nest.valid -= _outside(touched, variable.sides or [None] * len(variable.declared))
            if nest.valid.is_empty() or (not large.is_empty() and (nest.valid & large).is_empty()):
                raise ValueError(
                    f"{statement.line}: an index of {variable.spelling} goes outside the array, or would if a "
                    "condition on the data did not guard it. Test its bounds in an `if` of their own"
                )
            if not variable.is_flat:
                fits -= _outside(touched, [each if _is_constant(each) else None for each in variable.declared])
    nest.valid = nest.valid.coalesce()
    return (fits & nest.valid).coalesce()


def last_cell(nest: Nest, variable: Variable) -> tuple[Expression, list[Expression]]:
    """A test of whether the nest touches the array at all, and the indices of the last element that it touches."""
    uses = (cells for each in nest.statements for access, cells in each.accesses if access.array == variable.name)
    if not (touched := [each.range() for each in uses if not each.is_empty()]):
        return whole(0), [whole(0)] * len(variable.sides)
    last = (cells := union(touched).intersect_params(nest.valid)).lexmax_pw_multi_aff()
    indices = [value_of(last.get_pw_aff(dim), nest.valid) for dim in range(len(variable.sides))]
    return test_for(cells.params(), nest.valid), indices


def _is_constant(side: Expression | None) -> bool:
    return side is not None and not names_in(side) and not any(isinstance(each, Access) for each in parts_of(side))


def _outside(cells: isl.Set, sides: Sequence[Expression | None]) -> isl.Set:
    """The sizes at which one of the cells lies outside an array with these sides."""
    names = [f"x{dim}_" for dim in range(len(sides))]
    tests = [applied(">=", name, 0) for name in names]
    tests += [applied("<", name, side) for name, side in zip(names, sides, strict=True) if side is not None]
    return (cells - set_of(applied("&&", *tests), names)).params()


def _reaches(cells: isl.Set, nest: Nest, large: isl.Set) -> list[Expression]:
    """For each side, the length that the nest needs. One that is a little short of a size is taken to be that size."""
    found = []
    for dim in range(cells.dim(DIM)):
        usual = large if not cells.intersect_params(large).is_empty() else nest.valid
        reach = applied("+", value_of(cells.intersect_params(usual).dim_max(dim), usual), 1)
        form = linear(reach) or {}
        size = {name: factor for name, factor in form.items() if name != CONSTANT}
        found.append(Name(*size) if list(size.values()) == [1] and form.get(CONSTANT, 0) < 0 else reach)
    return found


def _side(nest: Nest, variable: Variable, dim: int, reaches: Mapping[str, list[Expression]]) -> Expression:
    """A side that is declared with the sizes stays. A constant one follows the sizes, and so does a missing one."""
    if variable.is_flat and dim:
        return variable.sides[dim]
    declared = None if variable.is_flat else variable.declared[dim]
    if declared is not None and not _is_constant(declared):
        try:
            return value_of(function_of(declared).project_domain_on_params(), nest.valid)
        except NotAffine as error:
            if dim:
                raise ValueError(
                    f"{variable.line}: {why_not_affine(error.part, nest.variables)}, and a side must be affine"
                ) from None
            declared = None
    if variable.name not in reaches and declared is None:
        raise ValueError(f"{variable.line}: {variable.spelling} is never used, so its length is unknown: remove it")
    reach = reaches[variable.name][dim] if variable.name in reaches else whole(0)
    if declared is None:
        return reach
    if not names_in(reach):
        return value_of(function_of(declared).project_domain_on_params(), nest.valid)
    for other in (each for each in nest.parameters if each.name in reaches and not each.is_flat):
        for side, longer in zip(other.declared, reaches[other.name], strict=True):
            difference = linear(Apply("-", (longer, reach))) or {}
            if (
                side
                and linear(side) == linear(declared)
                and difference.keys() == {CONSTANT}
                and difference[CONSTANT] > 0
            ):
                reach = longer
    return reach


def _is_affine(value: Expression, iterators: Sequence[str]) -> bool:
    try:
        function_of(value, iterators)
    except NotAffine:
        return False
    return True


def _terms(index: Expression, iterators: Sequence[str]) -> Iterator[_Term]:
    """`(i + 1) * n + j` has the terms (i + 1, (n,)) and (j, ())."""
    if _is_affine(index, iterators):
        yield index, ()
        return
    match index:
        case Apply("cast", (operand,)):
            yield from _terms(operand, iterators)
        case Apply("+" | "-" as operator, operands):
            for place, each in enumerate(operands):
                sign = -1 if operator == "-" and place == len(operands) - 1 else 1
                yield from ((applied("*", sign, factor), sizes) for factor, sizes in _terms(each, iterators))
        case Apply("*", (left, right)) if not names_in(left) & {*iterators} or not names_in(right) & {*iterators}:
            moving, fixed = (right, left) if names_in(right) & {*iterators} else (left, right)
            for (factor, sizes), (other, more) in itertools.product(_terms(moving, iterators), _terms(fixed, ())):
                form = linear(other)
                if form is None:
                    raise NotAffine(index)
                number = (
                    form.get(CONSTANT, 0) if form.keys() <= {CONSTANT} else form[min(form)] if len(form) == 1 else 1
                )
                size = () if form.keys() <= {CONSTANT} else (Name(*form) if len(form) == 1 else applied("+", 0, other),)
                yield applied("*", number, factor), (*sizes, *more, *size)
        case _:
            raise NotAffine(index)


def _split_flat_indices(nest: Nest, variable: Variable) -> None:
    """Turns `a[i * n + j]` into `a[i][j]`, with n as the second side."""
    uses = [
        (place, access)
        for place, each in enumerate(nest.statements)
        for access in dict.fromkeys((each.target, *parts_of(each.value)))
        if isinstance(access, Access) and access.array == variable.name
    ]
    terms, strides = {}, {frozenset[tuple[Expression, int]]()}
    for place, access in uses:
        statement = nest.statements[place]
        try:
            terms[place, access] = list(_terms(access.operands[0], statement.iterators))
        except NotAffine:
            return  # the caller names the part
        moving = (sizes for factor, sizes in terms[place, access] if names_in(factor) & {*statement.iterators})
        strides |= {frozenset(Counter(sizes).items()) for sizes in moving}
    if len(strides) == 1:
        return
    chain = sorted((Counter(dict(each)) for each in strides), key=Counter.total, reverse=True)
    steps = [list((outer - inner).elements()) if inner <= outer else [] for outer, inner in itertools.pairwise(chain)]
    if any(len(each) != 1 for each in steps):
        raise ValueError(
            f"{variable.line}: the indices of {variable.spelling} do not all stand for one shape, as `i * n + j` does"
        )
    variable.is_flat, variable.sides = True, [whole(0), *(each[0] for each in steps)]
    split = [_indices(nest.statements[place], terms[place, access], chain, variable) for place, access in uses]
    # In `(i * n + j) * 3 + c`, a row has 3 * n elements.
    forms = [linear(each) or {CONSTANT: int(linear(each) is None)} for indices in split for each in indices[:-1]]
    channels = math.gcd(*(factor for form in forms for factor in form.values())) or 1
    variable.sides[-1] = applied("*", channels, variable.sides[-1])
    for (place, access), (*outer, inner) in zip(uses, split, strict=True):
        statement = nest.statements[place]
        indices = (*(_divided(each, channels) for each in outer), inner)
        nest.statements[place] = statement.changed(
            {access: _carried(statement, replace(access, operands=indices), variable)}
        )


def _divided(index: Expression, by: int) -> Expression:
    return of_linear({name: each // by for name, each in (linear(index) or {}).items()}) if by > 1 else index


def _indices(
    statement: Statement, terms: Sequence[_Term], strides: Sequence[Counter[Expression]], variable: Variable
) -> tuple[Expression, ...]:
    indices = [whole(0)] * len(strides)
    for factor, sizes in terms:
        factors = Counter((applied("+", 0, factor), *sizes) if sizes else (factor,))
        dim = next(dim for dim, each in enumerate(strides) if each <= factors and (sizes or not each))
        rest = list((factors - strides[dim]).elements()) or [whole(1)]
        if (
            not _is_affine(term := rest[0] if len(rest) == 1 else applied("*", *rest[:2]), statement.iterators)
            or rest[2:]
        ):
            raise ValueError(
                f"{statement.line}: an index of {variable.spelling} does not fit the shape that the others stand for"
            )
        indices[dim] = applied("+", indices[dim], term)
    return tuple(indices)


def _carried(statement: Statement, access: Access, variable: Variable) -> Access:
    """`i * n + j + n` is in the next row. It takes the reading that is right for the most sizes."""
    indices = list(access.operands)
    sizes = {*statement.domain.get_var_names(PARAMETER), *names_in(*variable.sides)}
    large = parameters_where(*(applied(">=", each, _LARGE) for each in sizes))
    for dim in range(len(indices) - 1, 0, -1):
        side, options = variable.sides[dim], list[tuple[list[bool], int, int, Expression]]()
        inside = set_of(applied("&&", applied(">=", "x", 0), applied("<", "x", side)), ["x"])
        for place, carry in enumerate(_CARRIES):
            moved = applied("-", indices[dim], applied("*", carry, side))
            cells = cells_of(replace(access, operands=(moved,)), statement.iterators, statement.domain)
            wrong = cells.domain() - cells.intersect_range(inside).domain()
            right = (statement.domain - wrong).params() & large
            flaws = [not wrong.is_empty(), (large - wrong.params()).is_empty(), right.is_empty()]
            options.append((flaws, place, carry, moved))
        *_, carry, indices[dim] = min(options)
        indices[dim - 1] = applied("+", indices[dim - 1], carry)
    return replace(access, operands=tuple(indices))
