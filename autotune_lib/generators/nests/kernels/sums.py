"""The kernel for a reduction: several threads share the terms of each result, in a fixed order."""

from dataclasses import replace

import islpy as isl

from autotune_lib.generators.expressions import (
    FLOATING,
    Expression,
    Name,
    applied,
    braced,
    cast,
    product,
    substituted,
    whole,
)
from autotune_lib.generators.nests.kernels.writer import Launch, Writer, at_point, coordinates
from autotune_lib.generators.nests.parts import Part, free, stride_cost
from autotune_lib.generators.nests.sets import TRUE, Range, parameters_where, range_of

_OPERATORS = {"+": "Add", "*": "Multiply", "min": "Least", "max": "Most"}
_THREADS = 2**18  # enough to fill a GPU
_TERMS_EACH_LANE, _TERMS_EACH_SPLIT = 4, 32  # for a thread, at least
_MOST_LANES = {True: 512, False: 64}  # along rows, and down columns


def summed_iterators(part: Part) -> list[str]:
    """Those that the terms run over, the one that moves through memory in the smallest steps last."""
    assert part.summed
    summed, point = part.summed, part.points[part.summed]
    others = [each for each in free(summed) if each not in point]
    return sorted(others, key=lambda name: -stride_cost(summed, name, dict(summed.reads)))


def finishing(writer: Writer, part: Part, known: isl.Set) -> list[str]:
    """The statements of one point, in which the sum's first iteration takes in all its terms as `total`."""
    names, statements = coordinates(part.dimensions), []
    for statement, point in part.points.items():
        own = at_point(statement, point, names)
        if statement is part.summed and own.reduction:
            own = replace(own, domain=own.domain.lexmin().coalesce(), value=own.reduction.around)
        statements.append(own)
    return writer.body(statements, known)


def _operator_and_end(writer: Writer, part: Part, known: isl.Set) -> tuple[str, list[str]]:
    """The C++ type that joins terms, and the lines that use their `total`.

    Among NaNs, a greatest or least value depends on the order of the terms. One thread then runs the C's own loops.
    """
    assert part.summed and part.summed.reduction
    reduction, end = part.summed.reduction, finishing(writer, part, known)
    operator = _OPERATORS[reduction.operator]
    if reduction.operator not in ("max", "min") or part.summed.target.type not in FLOATING:
        return operator, end
    in_order = [at_point(each, point, coordinates(part.dimensions)) for each, point in part.points.items()]
    *lines, _ = braced("if (total != total || total == sums.nothing())", writer.body(in_order, known))
    return f"OrNan<{operator}>" if reduction.takes_nan else operator, [*lines, *braced("} else", end)]


def _unflattened(writer: Writer, names: list[str], ranges: list[Range]) -> list[str]:
    """Takes the coordinates out of `place`."""
    lines = []
    for dim in reversed(range(len(names))):
        taken = f"take(place, {writer.c(ranges[dim].count)})" if dim else "int(place)"
        lines.append(f"const int {names[dim]} = {writer.c(applied('+', ranges[dim].first, taken))};")
    return lines


def _count(writer: Writer, ranges: list[Range]) -> str:
    counts = [each.count for each in ranges]
    return writer.c(product([cast(counts[0], "long long"), *counts[1:]] if counts[1:] else counts))


def terms_at_point(writer: Writer, part: Part, otherwise: str) -> tuple[str, list[str]]:
    """The number of a point's terms, and a function's body that returns the term at `place`."""
    assert part.summed and part.summed.reduction
    others = summed_iterators(part)
    own = at_point(part.summed, part.points[part.summed], coordinates(part.dimensions))
    names, has_terms = coordinates(len(others), "r"), own.domain.params()
    ranges = [range_of(own.mapped_to(others).range(), dim) for dim in range(len(others))]
    one = at_point(own, others, names)
    inside = writer.test(one.domain.params(), has_terms & parameters_where(*map(Range.holds, ranges, names)))
    term = writer.c(cast(substituted(part.summed.reduction.term, writer.iterators_of(one)), own.target.type))
    lines = [
        *_unflattened(writer, names, ranges),
        f"return {term if inside == TRUE else f'{writer.c(inside)} ? {term} : {otherwise}'};",
    ]
    return f"({writer.c(writer.test(has_terms))}) ? {_count(writer, ranges)} : 0", lines


def _power_of_two_below(value: Expression | str, most: int) -> Expression:
    return (
        applied("?:", applied(">=", value, most), most, _power_of_two_below(value, most // 2)) if most > 1 else whole(1)
    )


def sum_launch(writer: Writer, part: Part) -> Launch:
    assert part.summed and part.summed.reduction
    summed, others, points, generated = part.summed, summed_iterators(part), part.point_set, writer.generated
    costs = [stride_cost(summed, each, dict(summed.reads)) for each in (others[-1], *part.points[summed][-1:])]
    is_along_rows, kind = costs[0] == min(costs), writer.type(summed.target.type)
    terms, results = (product(writer.extents(each)) for each in (summed.mapped_to(others).range(), points))
    room = applied("floor_div", _THREADS, applied("max", 1, results))
    wanted = applied(
        "min", applied("floor_div", terms, _TERMS_EACH_LANE), applied("max", 32, room) if is_along_rows else room
    )
    lanes = writer.term("lanes", _power_of_two_below(writer.term("wanted", wanted, False), _MOST_LANES[is_along_rows]))
    threads = (
        writer.parameter("threads", [128, 256, 512, 1024], 256 if is_along_rows else 512) if part.dimensions else 32
    )
    across = writer.term("across", applied("max", 1, applied("floor_div", threads, lanes)))

    names, ranges = coordinates(part.dimensions), [range_of(points, dim) for dim in range(part.dimensions)]
    blocks, more = applied("ceil_div", product([each.count for each in ranges]), across), dict[str, str]()
    if not writer.counters:
        each_split = applied("floor_div", terms, applied("*", _TERMS_EACH_SPLIT, lanes))
        splits = writer.term(
            "splits", applied("max", 1, applied("min", applied("floor_div", room, lanes), each_split)), False
        )
        shared_by = applied("?:", applied(">", splits, 1), applied("*", applied("max", 1, blocks), splits), 1)
        generated.workspace[writer.own("partials")] = product(
            [writer.storage.item_bytes(summed.target.type), Name(across), shared_by]
        )
        generated.workspace[writer.own("tickets")] = applied("*", 4, shared_by)
        more = {
            "int splits": splits,
            f"{kind}* partials": writer.own("partials"),
            "unsigned* tickets": writer.own("tickets"),
        }
        blocks = applied("*", applied("max", 1, blocks), splits)

    count, term = terms_at_point(writer, part, "sums.nothing()")
    known = parameters_where(*map(Range.holds, ranges, names))
    operator, end = _operator_and_end(writer, part, known)
    lines = [
        f"Sum<{operator}, {kind}, lanes, across, {str(is_along_rows).lower()}> sums;",
        f"int64 place = int64(blockIdx.x{' / splits' * bool(more)}) * across + sums.slot;",
        f"const bool has_point = place < {_count(writer, ranges)};",
        *_unflattened(writer, names, ranges),
        *braced(
            f"const {kind} total = sums.of(has_point && {count}, [&](auto place)",
            term,
            f"}}{', splits, partials, tickets' * bool(more)});",
        ),
        *braced("if (has_point && sums.has_result)", end),
    ]
    generated.headers.add("nests/sums.cuh")
    launch = writer.launch(lines, "lanes * across", applied("*", lanes, across), blocks, [*more])
    launch.arguments += map(Name, more.values())
    launch.nest = writer.loop_nest(part, [across], dict.fromkeys(others)) if part.dimensions else None
    return launch
