"""Divides a nest into kernels, and into the loops in which the host launches them.

Statements that depend on each other in a cycle need a loop on the host, unless they have a parallel loop in common. Its
counter is a function of each statement's iterators that no dependence runs against: their outer loop, a pivot, or a
wavefront. With the counter fixed, the same steps divide the rest.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice, product

import islpy as isl

from autotune_lib.generators.expressions import Expression, applied, linear, names_in, of_linear
from autotune_lib.generators.nests.dependences import (
    alike_in,
    choices,
    common_loops,
    components,
    dependences,
    distances,
)
from autotune_lib.generators.nests.model import Statement
from autotune_lib.generators.nests.parts import (
    HostLoop,
    Kernel,
    Part,
    Step,
    free,
    has_few,
    in_kernels,
    kernels_in,
    part_of,
)
from autotune_lib.generators.nests.sets import range_of, union

BLOCK = 64  # the steps of a factorisation whose updates are applied together
_MOST_PIVOTS, _MOST_SKEW, _FEW_POINTS = 4, 16, 8
_FORWARDS = isl.Set("{ [distance] : distance >= 0 }")
Counters = Sequence[Expression]  # the value of a loop's counter for each statement


def steps_of(statements: Sequence[Statement], depth: int = 0) -> list[Step]:
    """`depth` is the number of the host's loops around the statements."""
    return in_kernels([unit for component in components(statements) for unit in _units(component, depth)])


def _units(component: list[Statement], depth: int) -> list[Part | HostLoop]:
    part = part_of(component)
    is_parallel = part.dimensions and not has_few(part.point_set, _FEW_POINTS)
    if is_parallel or part.summed or (len(component) == 1 and not part.serial_depth):
        return [part]
    if len(pieces := _split_at_pivot(component)) > 1:
        parts = [part_of(each) for each in components(pieces)]
        if not any(each.serial_depth for each in parts):
            return [*parts]
    best: HostLoop | None = None
    for counters in _counters(component):
        loop = _host_loop(component, counters, depth)
        if any(map(_is_wide, kernels_in(loop.body))) and (not best or _sequential(loop) < _sequential(best)):
            best, chosen = loop, counters
            if _sequential(best) == 1:
                break
    return [_blocked(component, chosen, depth) or _tiled(component, chosen[0], best) or best] if best else [part]


def _is_wide(kernel: Kernel) -> bool:
    """Whether it has more work than is worth a launch."""
    domains = (
        each.domain if part.summed else each.mapped_to(point).range()
        for part in kernel.parts
        for each, point in part.points.items()
    )
    return not all(has_few(each, _FEW_POINTS) for each in domains)


def _sequential(step: Step) -> int:
    """The depth of the loops that run one iteration at a time."""
    if isinstance(step, HostLoop):
        return 1 + max(map(_sequential, step.body))
    return max(0 if part.dimensions else part.serial_depth for part in step.parts)


def _split_at_pivot(component: Sequence[Statement]) -> list[Statement]:
    """Takes apart the row and the column that a statement both updates and reads, as in Floyd and Warshall's method."""
    statement, *others = component
    cuts = {
        (own, index): None
        for access, _ in statement.reads
        if access.array == statement.target.array and not others
        for own, index in zip(statement.target.operands, access.operands, strict=True)
        if names_in(own) & {*free(statement)} and has_few(statement.mapped_to([index]).range(), 1)
    }
    tests = product(*([applied(sign, *cut) for sign in ("<", "==", ">")] for cut in islice(cuts, 3)))
    return [piece for each in tests if not (piece := statement.where(*each)).domain.is_empty()]


def _has_ordered_terms(statement: Statement) -> bool:
    """Whether it is a reduction whose result, among NaNs, depends on the order of its terms."""
    return bool(statement.reduction and statement.reduction.takes_nan)


def _keeps_order(first: Statement, one: Expression, second: Statement, other: Expression, sums: bool = False) -> bool:
    pairs = ((first, [one], second, [other]), (second, [other], first, [one]))
    return all(distances(*each, sums or _has_ordered_terms(first)) <= _FORWARDS for each in pairs)


def _values(component: Sequence[Statement], counters: Counters) -> isl.Set:
    return union(each.mapped_to([counter]).range() for each, counter in zip(component, counters, strict=True))


def _counters(component: Sequence[Statement]) -> Iterator[Counters]:
    def pivots(statement: Statement) -> list[Expression]:
        loops = [each for each in reversed(statement.loops) if each.name in free(statement)]
        directions = (1, -1) if _has_ordered_terms(statement) else (1,)  # in m[i + j], j falls as i rises
        return [applied("*", direction * each.sign, each.name) for direction in directions for each in loops]

    def is_open(counter: Expression) -> bool:
        return not has_few(_values(component, [counter] * len(component)), 1)

    outer = next(filter(is_open, (applied("*", each.sign, each.name) for each in common_loops(*component))), None)
    if outer and all(_keeps_order(a, outer, b, outer) for a in component for b in component):
        yield [outer] * len(component)
    yield from (each for each in islice(choices(component, pivots, _keeps_order), _MOST_PIVOTS) if {*each} != {outer})
    if front := _wavefront(component):
        yield [front] * len(component)


def _wavefront(component: Sequence[Statement]) -> Expression | None:
    """A sum of the common loops' counters, with the least weights for which it grows along every dependence."""
    loops = [
        (at, loop)
        for at, loop in enumerate(common_loops(*component))
        if any(loop.name in free(each) for each in component)
    ]
    weights: dict[str, int] = {}
    for place, loop in reversed(loops):
        carried = [
            (a, b, (found & alike_in(a, b, range(place))) - alike_in(a, b, [place]))
            for a, b in product(component, repeat=2)
            if (found := dependences(a, b)) is not None
        ]
        for weight in range(1, _MOST_SKEW + 1):
            front = of_linear(weights := weights | {loop.name: loop.sign * weight})
            steps = (
                pairs.apply_domain(a.mapped_to([front])).apply_range(b.mapped_to([front])) for a, b, pairs in carried
            )
            if all(each.deltas() <= isl.Set("{ [distance] : distance > 0 }") for each in steps):
                break
        else:
            return None
    return (
        front
        if len(loops) > 1 and all(_keeps_order(a, front, b, front) for a in component for b in component)
        else None
    )


def _host_loop(component: Sequence[Statement], counters: Counters, depth: int) -> HostLoop:
    name, pieces = f"h{depth}", []
    for statement, counter in zip(component, counters, strict=True):
        form = linear(counter) or {}
        last = next(each for each in reversed(statement.iterators) if each in form)
        sign = form.pop(last)
        solved = {**statement.solved, last: applied("*", sign, applied("-", name, of_linear(form)))}
        pieces.append(replace(statement.where(applied("==", counter, name)), solved=solved))
    return HostLoop(name, _values(component, counters), component, steps_of(pieces, depth + 1))


def _tiled(component: Sequence[Statement], front: Expression, loop: HostLoop) -> HostLoop | None:
    """A wavefront over two loops with none inside, as a loop over diagonals of tiles. The inner loop may be skewed."""
    loops = [each for each in common_loops(*component) if each.name in names_in(front)]
    if len(loops) != 2 or not all({*free(each)} <= names_in(front) for each in component):
        return None
    outer, inner = (applied("*", each.sign, each.name) for each in loops)
    for skew in range(_MOST_SKEW + 1):
        axes = (outer, applied("+", applied("*", skew, outer), inner))
        if all(_keeps_order(a, axis, b, axis, True) for axis in axes for a in component for b in component):
            part = Part(dict.fromkeys(component, tuple(each.name for each in loops)))
            return replace(loop, body=[Kernel((part,))], step=BLOCK, axes=axes)
    return None


def _blocked(component: Sequence[Statement], counters: Counters, depth: int) -> HostLoop | None:
    """Takes the loop in blocks. The updates that nothing in a block waits for come after it, as one product."""

    def is_update(statement: Statement, counter: Expression) -> bool:
        in_target = names_in(statement.target)
        return (
            bool(statement.reduction) and not names_in(counter) & in_target and len(in_target & {*free(statement)}) > 1
        )

    if not any(map(is_update, component, counters)):
        return None
    name, values = f"h{depth}", _values(component, counters)
    has_begun = applied("<=", range_of(values).first, name)
    block = [
        each.where(has_begun, applied("<=", name, counter), applied("<", counter, applied("+", name, BLOCK)))
        for each, counter in zip(component, counters, strict=True)
    ]
    near, far = [], []
    for statement, counter in zip(block, counters, strict=True):
        awaited = [found.domain() for each in block if (found := dependences(statement, each)) is not None]
        if is_update(statement, counter) and awaited:
            later = statement.within(statement.domain - union(awaited))
            if not later.domain.is_empty() and (part := part_of([later])).summed and part.dimensions > 1:
                far.append(part.summed)
                statement = statement.within(union(awaited))
        near.append(statement)
    if not far:
        return None
    body = [_host_loop(near, counters, depth + 1), *steps_of(far, depth + 1)]
    return HostLoop(name, values, component, body, BLOCK)
