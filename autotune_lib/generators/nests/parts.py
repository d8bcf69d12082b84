"""A part is statements that one thread runs for each point. This finds their points, and joins parts into kernels."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import permutations

import islpy as isl

from autotune_lib.generators.expressions import Access, Expression, linear, substituted
from autotune_lib.generators.nests.dependences import are_aligned, choices, conflict, dependences, reachable
from autotune_lib.generators.nests.model import Statement
from autotune_lib.generators.nests.sets import DIM, union

_FEW_TERMS = 32  # a thread adds up to this many by itself
_FAR = 16  # how much more a step to another row costs than one to the next element


@dataclass(frozen=True)
class Part:
    points: Mapping[Statement, tuple[str, ...]]  # the iterators that tell each statement's point, the fastest last
    summed: Statement | None = None  # a reduction whose terms several threads share. The others run once it has ended

    @property
    def statements(self) -> list[Statement]:
        return list(self.points)

    @property
    def dimensions(self) -> int:
        return len(next(iter(self.points.values())))

    @property
    def serial_depth(self) -> int:
        """How many loops a thread runs by itself."""
        return max((len(free(each)) - self.dimensions for each in self.points if each is not self.summed), default=0)

    @property
    def point_set(self) -> isl.Set:
        return union(each.mapped_to(point).range() for each, point in self.points.items())


@dataclass(frozen=True)
class Kernel:
    parts: tuple[Part, ...]  # none depends on another, and each has blocks of its own

    @property
    def statements(self) -> list[Statement]:
        return [each for part in self.parts for each in part.points]


@dataclass(frozen=True)
class HostLoop:
    counter: str
    values: isl.Set
    statements: Sequence[Statement]  # with all the loop's iterations
    body: Sequence["Kernel | HostLoop"]
    step: int = 1
    axes: tuple[Expression, ...] = ()  # if it counts diagonals of tiles: two values that no dependence runs against


Step = Kernel | HostLoop


@lru_cache(maxsize=4096)
def free(statement: Statement) -> tuple[str, ...]:
    """The iterators that the host's counters, the sizes and the other iterators leave open."""
    kept = list(statement.iterators)
    for name in reversed(statement.iterators):
        if statement.mapped_to(others := [each for each in kept if each != name]).is_injective():
            kept = others
    return tuple(kept)


def stride_cost(statement: Statement, iterator: str, accesses: Iterable[Access]) -> int:
    """How far apart the elements are that neighbouring values of the iterator touch."""
    total = 0
    for access in accesses:
        forms = [linear(substituted(each, statement.solved)) for each in access.operands]
        *outer, inner = [0, *(_FAR // 2 if form is None else abs(form.get(iterator, 0)) for form in forms)]
        total += _FAR if any(outer) else min(inner, _FAR)
    return total


def _in_memory_order(points: Mapping[Statement, Sequence[str]]) -> dict[Statement, tuple[str, ...]]:
    def cost(place: int) -> int:
        pairs = ((each, point[place]) for each, point in points.items())
        return sum(stride_cost(each, name, [each.target, *dict(each.accesses)]) for each, name in pairs)

    order = sorted(range(len(next(iter(points.values())))), key=cost, reverse=True)
    return {each: tuple(point[place] for place in order) for each, point in points.items()}


def has_few(points: isl.Set, most: int) -> bool:
    """Whether the set fits a box of at most so many points, whatever the sizes and the counters."""
    apart, count = isl.Map.from_domain_and_range(points, points).deltas(), 1
    for dim in range(points.dim(DIM)):
        if not (width := apart.dim_max_val(dim)).is_int():
            return False
        count *= width.to_python() + 1
    return count <= most


def part_of(component: Sequence[Statement]) -> Part:
    """Statements of one cycle, with as many parallel dimensions as they have. With none, one thread runs them."""
    points: dict[Statement, list[str]] = {each: [] for each in component}

    def unused(statement: Statement) -> list[str]:
        return [name for name in free(statement) if name not in points[statement]]

    while found := next(choices(component, unused, lambda a, one, b, other: are_aligned(a, [one], b, [other])), None):
        for statement, name in zip(component, found, strict=True):
            points[statement].append(name)
    part, only = Part(_in_memory_order(points)), component[0]
    if len(component) > 1 or not only.reduction or not unused(only) or dependences(only, only) is not None:
        return part
    has_one_target = only.mapped_to(points[only]).reverse().apply_range(only.written).is_single_valued()
    is_long = not has_few(only.mapped_to(unused(only)).range(), _FEW_TERMS)
    return replace(part, summed=only) if has_one_target and (is_long or not points[only]) else part


def joined(part: Part, other: Part) -> Part | None:
    """One part for both, if a thread then needs only what it has written itself."""
    summed = part.summed or other.summed
    if part.dimensions != other.dimensions or (part.summed and other.summed):
        return None
    if summed and (part.serial_depth or other.serial_depth or _feeds_terms(other if part.summed else part, summed)):
        return None
    part, other = (other, part) if other.summed else (part, other)
    for order in permutations(range(part.dimensions)) if part.dimensions < 4 else [range(part.dimensions)]:
        turned = {each: tuple(point[place] for place in order) for each, point in other.points.items()}
        if all(are_aligned(*one, *another) for one in part.points.items() for another in turned.items()):
            return Part({**part.points, **turned}, summed)
    return None


def _feeds_terms(part: Part, summed: Statement) -> bool:
    """Whether the part writes an element that the terms of the sum read."""
    pairs = (
        (each, cells) for each in part.points for access, cells in summed.reads if access.array == each.target.array
    )
    return any(not each.written.range().is_disjoint(cells.range()) for each, cells in pairs)


def in_kernels(units: Sequence[Part | HostLoop]) -> list[Step]:
    """As few launches as it can find for the units, which are in an order in which they may run."""
    steps: list[Step] = []
    for unit in _with_first_values(list(units)):
        needed = max((at for at, each in enumerate(steps) if conflict(each.statements, unit.statements)), default=0)
        for place in range(needed, len(steps)):
            if isinstance(unit, Part) and (kernel := _with_part(steps[place], unit)):
                steps[place] = kernel
                break
        else:
            steps.append(Kernel((unit,)) if isinstance(unit, Part) else unit)
    return steps


def _with_first_values(units: list[Part | HostLoop]) -> list[Part | HostLoop]:
    """Joins to each sum or recurrence the parts that prepare it, and that nothing else has to wait for."""
    reaches = reachable([each.statements for each in units])
    for late in range(len(units)):
        for early in reversed(range(late)):
            total, first = units[late], units[early]
            if not (isinstance(total, Part) and isinstance(first, Part) and first.points and reaches[early, late]):
                continue
            waiting = [at for at in reaches[early].nonzero()[0] if at != early and units[at].statements]
            read = {access.array for each in total.points for access, _ in each.all_reads}
            prepares = (total.summed or total.serial_depth) and any(each.target.array in read for each in first.points)
            if prepares and all(reaches[late, waiting]) and (both := joined(total, first)):
                units[late], units[early] = both, Part({})
    kept = [(at, each) for at, each in enumerate(units) if each.statements]
    reaches = reaches[[at for at, _ in kept]]
    return [
        each
        for _, each in sorted(kept, key=lambda pair: (reaches[:, pair[0]].sum(), not getattr(pair[1], "summed", 0)))
    ]


def _with_part(step: Step, part: Part) -> Kernel | None:
    if isinstance(step, HostLoop) or part.summed:
        return None
    needed = [each for each in step.parts if conflict(each.statements, part.statements)]
    if not needed and (step.parts[0].summed or not part.dimensions):
        needed = [each for each in step.parts if not (each.dimensions or part.dimensions)][:1]
    both: Part | None = part
    for each in needed:
        both = both and joined(each, both)
    others = [each for each in step.parts if each not in needed]
    if not both or any(each.summed or bool(each.serial_depth) != bool(both.serial_depth) for each in others):
        return None
    return Kernel((*others, both))


def kernels_in(steps: Iterable[Step]) -> list[Kernel]:
    return [kernel for each in steps for kernel in ([each] if isinstance(each, Kernel) else kernels_in(each.body))]
