"""The exact pairs of iterations that touch the same element, and the order that those impose on statements."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache, reduce
from itertools import chain, takewhile
from typing import Any, TypeVar

import islpy as isl
import numpy as np

from autotune_lib.generators.expressions import applied, whole
from autotune_lib.generators.nests.model import Loop, Statement
from autotune_lib.generators.nests.sets import dims

Choice = TypeVar("Choice")


def common_loops(*statements: Statement) -> list[Loop]:
    levels = zip(*(each.loops for each in statements), strict=False)
    return [level[0] for level in takewhile(lambda level: len(set(level)) == 1, levels)]


@lru_cache(maxsize=1024)
def _order(first_depth: int, second_depth: int, signs: tuple[int, ...], is_earlier_in_the_text: bool) -> isl.Map:
    same = [f"x{place}_ = y{place}_" for place in range(len(signs))]
    cases = [[*same[:place], f"x{place}_ {'<' if sign > 0 else '>'} y{place}_"] for place, sign in enumerate(signs)]
    tests = " or ".join(f"({' and '.join(each) or 'true'})" for each in cases + [same] * is_earlier_in_the_text)
    return isl.Map(f"{{ {dims(first_depth)} -> {dims(second_depth, 'y')} : {tests or 'false'} }}")


def before(first: Statement, second: Statement) -> isl.Map:
    """From each iteration of one statement to the iterations of the other that C runs later."""
    signs = tuple(each.sign for each in common_loops(first, second))
    return _order(len(first.loops), len(second.loops), signs, first.places < second.places)


def named(maps: Iterable[tuple[int, isl.Map]]) -> isl.UnionMap:
    """Joins maps from the iterations of numbered statements. Statement 3 is called S3."""
    parts = (isl.UnionMap.from_map(each.set_tuple_name(isl.dim_type.in_, f"S{number}")) for number, each in maps)
    return reduce(isl.UnionMap.union, parts, isl.UnionMap("{}"))


def schedule_of(statements: Sequence[Statement]) -> isl.UnionMap:
    """From each iteration to a vector whose lexicographic order is the one in which C runs them."""
    length = 2 * max(len(each.loops) for each in statements) + 1

    def times(statement: Statement) -> isl.Map:
        counters = [applied("*", each.sign, each.name) for each in statement.loops]
        pairs = zip(map(whole, statement.places), [*counters, whole(0)], strict=True)
        return statement.mapped_to([*chain(*pairs), *[whole(0)] * length][:length])

    return named(enumerate(map(times, statements)))


def alike_in(first: Statement, second: Statement, places: Sequence[int]) -> isl.Map:
    """The pairs of iterations whose counters at these places are equal."""
    tests = " and ".join(f"x{place}_ = y{place}_" for place in places) or "true"
    return isl.Map(f"{{ {dims(len(first.loops))} -> {dims(len(second.loops), 'y')} : {tests} }}")


def meeting(first: Statement, cells: isl.Map, second: Statement, others: isl.Map) -> isl.Map:
    return cells.apply_range(others.reverse()) & before(first, second)


@lru_cache(maxsize=2**16)
def _of_wholes(first: Statement, second: Statement, with_sums: bool) -> isl.Map | None:
    pairs = [(first.written, cells) for access, cells in second.reads if access.array == first.target.array]
    pairs += [(cells, second.written) for access, cells in first.reads if access.array == second.target.array]
    if first.target.array == second.target.array and (with_sums or first is not second or not first.reduction):
        pairs.append((first.written, second.written))
    if not pairs or before(first, second).plain_is_empty():
        return None
    found = reduce(isl.Map.union, (meeting(first, cells, second, others) for cells, others in pairs))
    return None if found.is_empty() else found.coalesce()


@lru_cache(maxsize=2**16)
def dependences(first: Statement, second: Statement, with_sums: bool = False) -> isl.Map | None:
    """The pairs of iterations that must keep their order, or None if there are none.

    The terms of a reduction may come in any order, but not at once. `with_sums` adds those pairs.
    """
    if (found := _of_wholes(first.whole, second.whole, with_sums)) is None:
        return None
    found = found.intersect_domain(first.domain).intersect_range(second.domain)
    return None if found.is_empty() else found


def conflict(some: Sequence[Statement], others: Sequence[Statement]) -> bool:
    """Whether one of each touch the same element, and at least one of them writes it."""
    return any(
        dependences(*pair, True) is not None
        for one in some
        for other in others
        for pair in ((one, other), (other, one))
    )


def distances(
    first: Statement, one: Sequence[Any], second: Statement, other: Sequence[Any], with_sums: bool
) -> isl.Set:
    """For each dependence, the values `other` at its end minus the values `one` at its beginning."""
    if (found := dependences(first, second, with_sums)) is None:
        return isl.Set(f"{{ {dims(len(one))} : false }}")
    return found.apply_domain(first.mapped_to(one)).apply_range(second.mapped_to(other)).deltas()


def are_aligned(first: Statement, one: Sequence[Any], second: Statement, other: Sequence[Any]) -> bool:
    """Whether two iterations conflict only if these values are the same for both."""
    zero = isl.Set(f"{{ [{', '.join('0' * len(one))}] }}")
    return distances(first, one, second, other, True) <= zero and (
        first is second or distances(second, other, first, one, True) <= zero
    )


def reachable(groups: Sequence[Sequence[Statement]]) -> np.ndarray:
    """Whether a chain of dependences leads from each group of statements to each other. A group reaches itself."""
    found = np.array(
        [[a is b or any(dependences(x, y) is not None for x in a for y in b) for b in groups] for a in groups]
    )
    for middle in range(len(groups)):
        found |= np.outer(found[:, middle], found[middle])
    return found


def components(statements: Sequence[Statement]) -> list[list[Statement]]:
    """The groups of statements that depend on each other in a cycle, in an order in which they may run."""
    reaches = reachable([[each] for each in statements])
    cycles = dict.fromkeys(tuple(map(int, np.flatnonzero(row))) for row in reaches & reaches.T)
    return [
        [statements[place] for place in cycle] for cycle in sorted(cycles, key=lambda each: reaches[:, each[0]].sum())
    ]


def choices(
    statements: Sequence[Statement],
    options: Callable[[Statement], Sequence[Choice]],
    agree: Callable[[Statement, Choice, Statement, Choice], bool],
    chosen: tuple[Choice, ...] = (),
) -> Iterator[tuple[Choice, ...]]:
    """Each way to pick one option for each statement such that all pairs agree, each with itself too."""
    if len(chosen) == len(statements):
        yield chosen
        return
    for option in options(statement := statements[len(chosen)]):
        if all(
            agree(statement, option, *pair) for pair in ((statement, option), *zip(statements, chosen, strict=False))
        ):
            yield from choices(statements, options, agree, (*chosen, option))
