"""The kernel for a sum of products whose factors each lack one of two of the result's coordinates."""

from collections.abc import Iterator
from functools import reduce
from typing import NamedTuple

import islpy as isl

from autotune_lib.generators.expressions import (
    FLOATING,
    Access,
    Apply,
    Expression,
    Name,
    Number,
    applied,
    braced,
    cast,
    names_in,
    parts_of,
    product,
    substituted,
)
from autotune_lib.generators.nests.kernels.sums import finishing, summed_iterators, terms_at_point
from autotune_lib.generators.nests.kernels.writer import Launch, Writer, at_point, coordinates, in_tile
from autotune_lib.generators.nests.model import terms_of
from autotune_lib.generators.nests.parts import Part, free, has_few, stride_cost
from autotune_lib.generators.nests.sets import as_parameters, parameters_where, range_of, without

_THIN = 8  # a side with no more lines than this is not worth a tile
_TILES = [32, 64, 96, 128]


class Contraction(NamedTuple):
    part: Part  # whose last two coordinates are those of the left and of the right side
    terms: list[tuple[Expression, Expression]]
    scale: Expression | None  # a factor of every term that is the same for the whole tile


def _factors(value: Expression, kind: str) -> Iterator[Expression]:
    if isinstance(value, Apply) and value.operator == "*" and value.type == kind:
        yield from (factor for each in value.operands for factor in _factors(each, kind))
    else:
        yield cast(value, kind)


def _times(factors: list[Expression], kind: str) -> Expression:
    return reduce(lambda first, second: Apply("*", (first, second), kind), factors)


def contraction_of(part: Part) -> Contraction | None:
    summed = part.summed
    if not (summed and summed.reduction and summed.reduction.operator == "+" and free(summed) == summed.iterators):
        return None
    if (kind := summed.target.type) not in FLOATING or summed.reduction.term.type != kind:
        return None
    point, depths = part.points[summed], summed_iterators(part)
    for place in reversed(range(len(point) - 1)):
        m, n, terms, scales = point[place], point[-1], [], []
        for sign, term in terms_of(summed.reduction.term):
            factors = [cast(Number("-1"), kind)] * (sign < 0) + list(_factors(term, kind))
            right = [each for each in factors if n in names_in(each)]
            left = [each for each in factors if n not in names_in(each) and names_in(each) & {m, *depths}]
            if term.type == kind and left and right and m not in names_in(*right):
                terms.append((left, right))
                scales.append([each for each in factors if not names_in(each) & {m, n, *depths}])
            else:
                break
        else:
            order = [*(each for each in range(len(point) - 1) if each != place), place, len(point) - 1]
            turned = Part({each: tuple(own[dim] for dim in order) for each, own in part.points.items()}, summed)
            if _is_separable(turned) and not any(has_few(summed.mapped_to([each]).range(), _THIN) for each in (m, n)):
                shared = scales[0] if all(each == scales[0] for each in scales) else []
                pairs = zip(terms, scales, strict=True)
                sides = [
                    (_times(left if shared else own + left, kind), _times(right, kind)) for (left, right), own in pairs
                ]
                return Contraction(turned, sides, _times(shared, kind) if shared else None)
    return None


def _iterations(part: Part) -> tuple[isl.Set, list[str], list[str]]:
    """The sum's iterations as values of the kernel's variables, the names of its point, and those of its depths."""
    assert part.summed
    depths = summed_iterators(part)
    names, others = coordinates(part.dimensions), coordinates(len(depths), "r")
    return at_point(part.summed, [*part.points[part.summed], *depths], names + others).domain.params(), names, others


def _is_separable(part: Part) -> bool:
    """Whether the left side, the right side and the results can each tell their own bounds."""
    iterations, names, others = _iterations(part)
    return (
        without(iterations, names[-1:]) & without(iterations, names[-2:-1]) & without(iterations, others) <= iterations
    )


def _parameters(writer: Writer, contraction: Contraction) -> tuple[list[str], Expression, Expression]:
    """Adds the parameters. Returns the three tiles, the threads, and the bytes of shared memory."""
    assert contraction.part.summed
    results = product(writer.extents(contraction.part.point_set))
    is_large = applied(">=", results, applied("*", 2 * 64 * 96, "multiprocessors"))
    tile_m = writer.parameter("tile_m", _TILES, 64)
    tile_n = writer.parameter("tile_n", _TILES, applied("?:", is_large, 96, 64))
    tile_k, warp_m = writer.parameter("tile_k", [8, 16, 32], 16), writer.parameter("warp_m", [32, 48, 64], 32)
    threads = applied("*", applied("floor_div", tile_m, warp_m), tile_n)
    item = writer.storage.item_bytes(contraction.part.summed.target.type)
    shared_bytes = product(
        [applied("*", 2, item), applied("+", applied("+", tile_m, tile_n), 8), applied("+", tile_k, 4)]
    )
    fits = applied(
        "&&", applied("==", applied("%", tile_m, warp_m), 0), applied("<=", shared_bytes, "max_shared_bytes")
    )
    fetched = applied("*", applied("+", tile_m, tile_n), tile_k)
    is_lean = applied(
        "&&", applied("<=", fetched, applied("*", 24, threads)), applied("<=", applied("*", threads, warp_m), 2**14)
    )
    is_square = applied(
        "&&", applied("<=", tile_n, applied("*", 2, tile_m)), applied("<=", tile_m, applied("*", 2, tile_n))
    )
    writer.generated.restrictions.append(fits)
    writer.generated.worth_trying.append(
        applied("&&", is_lean, is_square, applied("||", applied("==", tile_k, 16), applied("==", tile_m, tile_n)))
    )
    return [tile_m, tile_n, tile_k], threads, shared_bytes


def _additions(writer: Writer, contraction: Contraction, tile_points: isl.Set) -> list[str]:
    part = contraction.part
    assert part.summed
    summed, depths, (iterations, names, others) = part.summed, summed_iterators(part), _iterations(part)
    values = {own: Name(name) for own, name in zip([*part.points[summed], *depths], names + others, strict=True)}
    of_tile = without(
        at_point(summed, part.points[summed], names).mapped_to(depths).range().intersect_params(tile_points), names[-2:]
    )
    ranges = [range_of(of_tile, dim) for dim in range(len(depths))]
    known, lines = parameters_where(applied(">=", others[-1], ranges[-1].first)), []
    for term in contraction.terms:
        functions, orders = [], []
        for side, dim in zip(term, (-2, -1), strict=True):
            inside = writer.test(
                without(iterations, [names[-3 - dim]]), known & without(tile_points, [names[-3 - dim]])
            )
            value = writer.or_zero(inside, writer.c(substituted(side, values)))
            functions.append(f"[&](int {names[dim]}, int {others[-1]}) {{ return {value}; }}")
            accesses = [each for each in parts_of(side) if isinstance(each, Access)]
            costs = [stride_cost(summed, each, accesses) for each in (depths[-1], part.points[summed][dim])]
            orders.append(str(costs[0] <= costs[1]).lower())
        lines += [
            f"product.template add<{', '.join(orders)}>({writer.c(ranges[-1].first)}, {writer.c(ranges[-1].last)},"
        ]
        lines += [f"    {functions[0]},", f"    {functions[1]});"]
    for name, each in reversed([*zip(others[:-1], ranges, strict=False)]):
        lines = braced(f"for (int {name} = {writer.c(each.first)}; {name} <= {writer.c(each.last)}; {name}++)", lines)
    return lines


def product_launch(writer: Writer, contraction: Contraction) -> Launch:
    part = contraction.part
    assert part.summed
    summed, points, (iterations, names, others) = part.summed, part.point_set, _iterations(part)
    tiles, threads, shared_bytes = _parameters(writer, contraction)
    ranges = [range_of(points, dim) for dim in range(len(names))]
    kind, (m, n) = writer.type(summed.target.type), names[-2:]
    corner, blocks = writer.tile_corner(names, ranges, ["tile_m", "tile_n"])
    known = writer.known_of_tile(names, ranges, 2)
    tile_points = known & in_tile((m, n))
    has_points = without(as_parameters(points, names) & tile_points, (m, n))
    tile = f"Contraction<{kind}, tile_m, tile_n, tile_k, warp_m>"
    lines = [
        "extern __shared__ float4 shared[];",
        "unsigned block = blockIdx.x;",
        *corner,
        f"const int last_{m} = first_{m} + tile_m - 1, last_{n} = first_{n} + tile_n - 1;",
        f"if (!({writer.c(writer.test(has_points))})) return;",
        f"{tile} product{{({kind}*)shared, first_{m}, first_{n}}};",
        *_additions(writer, contraction, tile_points),
    ]
    results = without(iterations, others)
    own = {name: Name(each) for name, each in zip(part.points[summed], names, strict=True)}
    scale = contraction.scale and writer.c(substituted(contraction.scale, own))
    has_terms = writer.c(writer.test(results, known))
    if scale:
        lines.append(f"product.scale({writer.or_zero(writer.test(without(results, (m, n))), scale)});")
    if not without(iterations, (m, n)) & results <= iterations:
        count, term = terms_at_point(writer, part, f"{kind}(0)")
        again = [f"{kind} total = 0;", *braced("const auto term_at = [&](int64 place)", term, "};")]
        again += [f"for (int64 place = 0; place < ({count}); place++) total += term_at(place);", "return total;"]
        lines += braced(f"product.mend([&](int {m}, int {n})", again, "});")
    is_kept = summed.target.array in writer.storage.registers
    target = writer.c(substituted(summed.target, own))
    # The store lets the compiler use `old` for the loads that follow it.
    finish = [*[f"if ({has_terms}) {target} = old;"] * (not is_kept), *finishing(writer, part, known)]
    old = "0" if is_kept else f"{has_terms} ? {target} : 0"
    lines += [
        f"product.finish([&](int {m}, int {n}) {{ return {old}; }},",
        *braced(f"[&](int {m}, int {n}, {kind} total, {kind} old)", finish, "});"),
    ]
    writer.generated.headers.add("nests/contraction.cuh")
    launch = writer.launch(lines, f"({tile}::threads), ({tile}::resident)", threads, blocks)
    depths = summed_iterators(part)
    launch.shared_bytes = shared_bytes
    launch.nest = writer.loop_nest(part, tiles[:2], dict.fromkeys(depths) | {depths[-1]: tiles[2]})
    return launch
