"""Writes the two kinds of kernel: one reduces terms over each node's edges, and one writes them for each edge."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from autotune_lib import paths
from autotune_lib.generators.expressions import Apply, Expression, Name, Number, braced, in_c
from autotune_lib.generators.messages.terms import Term, used_by
from autotune_lib.programs.grouping import DECLARATIONS
from autotune_lib.specs.sources import SourceFile

NAME, THREADS, WARP = "message", 256, 32
EDGE, SHARED, NUMBER = -1, -2, -3  # the places of an operand that no ids gather
ROW, COLUMN = 0, 1  # in a reduction, the first two sides
_TYPES = {"float32": "float", "float64": "double", "float16": "Half", "bfloat16": "Bfloat"}
_WALK = {"tasks": "const int4*", "starts": "const int*", "long_rows": "const int*", "rows": "int", "long_blocks": "int"}
_LONG_LANES = 8
_BLOCKS_EACH = 4  # that a multiprocessor must have room for, which caps the registers. Half as many in float64
_MANY = 3  # with so many operands to load for each edge, fewer edges are loaded at once
_SIGNS = {"sum": "0", "amax": "1", "amin": "-1"}


class Operand(NamedTuple):
    place: int  # the side whose ids gather its rows, or EDGE, SHARED or NUMBER
    dtype: str = ""
    varies: tuple[bool, ...] = ()  # along each axis of the features


class Kernel(NamedTuple):
    """All that a kernel's text depends on.

    Its arguments are a reduction's `_WALK`, columns and order, or else the number of edges. Then come the
    address, stride and limit of each side's ids, apart from a reduction's first two. Each operand that the terms name
    has its value, or else its address and its strides: of the rows, and of each axis that it varies along, but for the
    last. The outputs are packed, and come last.
    """

    terms: tuple[Term, ...]
    dtypes: tuple[str, ...]  # of each term's output
    operands: tuple[Operand, ...]
    sides: int
    features: tuple[int, ...]  # no axis has length 1, unless it is the only one
    vector: int  # the neighbouring features that a thread takes
    reduce: tuple[str, ...]  # one of _SIGNS for each term, or none to write each edge's terms
    summed: int = 1  # for each edge, the sum of every so many features is written
    is_double: bool = False  # whether it works in float64

    @property
    def real(self) -> str:
        return "double" if self.is_double else "float"

    @property
    def lanes(self) -> int:
        """The threads that share a piece of a long row, or a sum."""
        return self._lanes(_LONG_LANES if self.reduce else WARP)

    @property
    def row_lanes(self) -> int:
        """The threads that share a short row."""
        return self._lanes(WARP)

    def _lanes(self, most: int) -> int:
        packs = (math.prod(self.features) if self.reduce else self.summed) // self.vector
        return min(most, 1 << max(0, packs - 1).bit_length())

    @property
    def first_listed_side(self) -> int:
        return COLUMN + 1 if self.reduce else 0


def parameters_of(kernel: Kernel) -> list[tuple[str, str]]:
    """Each parameter's declaration and `struct` code."""
    grouped = _WALK | dict.fromkeys(("columns", "order"), "const int* __restrict__")
    found = [(f"{kind} {name}", "Q" if "*" in kind else "i") for name, kind in grouped.items()]
    found = found if kernel.reduce else [("int64 edges", "q")]
    for side in range(kernel.first_listed_side, kernel.sides):
        found += [(f"const int64* ids{side}", "Q"), (f"int64 step{side}", "q"), (f"int64 limit{side}", "q")]
    for number in used_by(kernel.terms):
        place, dtype, varies = kernel.operands[number]
        if place == NUMBER:
            found.append((f"double given{number}", "d"))
            continue
        found += [(f"const {_TYPES[dtype]}* __restrict__ given{number}", "Q"), (f"int64 pitch{number}", "q")]
        found += [(f"int64 stride{number}_{axis}", "q") for axis, does in enumerate(varies[:-1]) if does]
    return found + [(f"{_TYPES[each]}* __restrict__ out{place}", "Q") for place, each in enumerate(kernel.dtypes)]


def _rows(kernel: Kernel, number: int) -> str:
    """Declares the operand's rows at this thread's features."""
    (_, dtype, varies), features = kernel.operands[number], kernel.features
    offsets = [
        f" + feature / {math.prod(features[axis + 1 :])} % {length}"
        + f" * stride{number}_{axis}" * (axis < len(varies) - 1)
        for axis, length in enumerate(features)
        if varies[axis]
    ]
    first = f"given{number}{''.join(offsets)}"
    return f"const Rows<{_TYPES[dtype]}, {int(varies[-1])}> rows{number}{{{first}, pitch{number}}};"


def _statements(kernel: Kernel, moving: Sequence[int]) -> tuple[list[str], list[str]]:
    """Lines that work out each distinct part of the terms once, for the feature `item`, and the terms' names."""
    names, lines, real = dict[Term, Expression](), list[str](), kernel.real

    def named(term: Term) -> Expression:
        if type(term) is str:
            return Number(term, real)
        if type(term) is int:
            own = f"loaded{term}{'[step]' * (term in moving)}.item[item]"
            return Name(f"value_t(given{term})" if kernel.operands[term].place == NUMBER else own, real)
        if (key := Apply("-" if term[0] == "neg" else term[0], tuple(map(named, term[1:])), real)) not in names:
            names[key] = Name(f"part{len(names)}", real)
            lines.append(f"const value_t {in_c(names[key])} = {in_c(key, real)};")
        return names[key]

    return lines, [in_c(named(each), real) for each in kernel.terms]


def _unrolled(name: str, count: str, lines: Sequence[str]) -> list[str]:
    return ["#pragma unroll", *braced(f"for (int {name} = 0; {name} < {count}; {name}++)", lines)]


def _arrays(kernel: Kernel) -> Iterator[tuple[int, int]]:
    return (
        (each, kernel.operands[each].place) for each in used_by(kernel.terms) if kernel.operands[each].place != NUMBER
    )


def _id(side: int) -> str:
    return f"const int64 id{side} = checked(ids{side}[edge * step{side}], limit{side});"


def _row_of(place: int) -> str:
    return {EDGE: "edge", SHARED: "0"}.get(place, f"id{place}")


def _reducing(kernel: Kernel) -> list[str]:
    moving = {number: place for number, place in _arrays(kernel) if place not in (ROW, SHARED)}
    lines, results = _statements(kernel, list(moving))
    lines += [f"sums.take({place} * vector + item, {each});" for place, each in enumerate(results)]
    loads = [
        "const int entry = min(first + step, walk.end - 1), id1 = columns[entry];",
        "const int64 edge = order[entry];",
        *(_id(side) for side in sorted({*moving.values()}) if side > COLUMN),
        *(f"loaded{number}[step] = rows{number}.at({_row_of(place)});" for number, place in moving.items()),
    ]
    batch = [
        *(f"Items loaded{number}[unroll];" for number in moving),
        *_unrolled("step", "unroll", loads),
        *_unrolled("step", "unroll", ["if (first + step >= walk.end) break;", *_unrolled("item", "vector", lines)]),
    ]
    walk = [
        "const int id0 = walk.row;",
        *(_rows(kernel, number) for number, _ in _arrays(kernel)),
        *(f"const Items loaded{n} = rows{n}.at({_row_of(place)});" for n, place in _arrays(kernel) if n not in moving),
        "#pragma unroll 1",
        *braced("for (int first = walk.begin; first < walk.end; first += unroll)", batch),
    ]
    each_row = [
        "const int feature = walk.feature;",
        f"Totals<{', '.join(map(_SIGNS.__getitem__, kernel.reduce))}> sums;",
        "sums.start(!walk.is_long() && walk.begin == walk.end);",
        *braced("if (feature < width && walk.begin < walk.end)", walk),
        "if (!walk.finish(sums)) continue;",
        *(
            f"store(out{at} + int64(walk.row) * width + feature, sums.word + {at} * vector);"
            for at in range(len(results))
        ),
    ]
    return [
        f"constexpr int unroll = {4 if len(moving) < _MANY else 2};",
        *braced(f"for (Walk walk({', '.join(_WALK)}); walk.next();)", each_row),
    ]


def _for_each_edge(kernel: Kernel) -> list[str]:
    lines, results = _statements(kernel, ())
    is_summed = kernel.summed > 1
    lines += [f"sums[{at}][{'0] +' if is_summed else 'item] '}= {each};" for at, each in enumerate(results)]
    pack = [
        *(_rows(kernel, number) for number, _ in _arrays(kernel)),
        *(f"const Items loaded{number} = rows{number}.at({_row_of(place)});" for number, place in _arrays(kernel)),
        *_unrolled("item", "vector", lines),
    ]
    work = [
        "const int64 edge = job / (width / run);",
        "const int start = job % (width / run) * run;",
        *(_id(side) for side in sorted({place for _, place in _arrays(kernel) if place >= 0})),
        *braced("for (int feature = start + lane * vector; feature < start + run; feature += lanes * vector)", pack),
    ]
    ending = (
        "store_sum(out{0} + job, sums[{0}][0], job < jobs);"
        if is_summed
        else "if (job < jobs) store(out{0} + job * run, sums[{0}]);"
    )
    each_job = [
        "const int64 job = first + threadIdx.x / lanes;",
        f"value_t sums[{len(results)}][vector] = {{}};",
        *braced("if (job < jobs)", work),
        *map(ending.format, range(len(results))),
    ]
    return [
        f"constexpr int run = {kernel.summed if is_summed else 'vector'}, groups = block_size / lanes;",
        "const int64 jobs = edges * (width / run);",
        "const int lane = threadIdx.x % lanes;",
        *braced("for (int64 first = blockIdx.x * groups; first < jobs; first += gridDim.x * groups)", each_job),
    ]


def source_of(kernel: Kernel) -> str:
    sizes = {"block_size": THREADS, "lanes": kernel.lanes, "vector": kernel.vector, "width": math.prod(kernel.features)}
    sizes |= {"row_lanes": kernel.row_lanes, "inner": 0}
    signature = ", ".join(declared for declared, _ in parameters_of(kernel))
    blocks = _BLOCKS_EACH // (1 + kernel.is_double)
    lines = [
        f"using value_t = {kernel.real};",
        f"constexpr int {', '.join(f'{name} = {each}' for name, each in sizes.items())};",
        DECLARATIONS,
        SourceFile("messages.cuh", paths.KERNELS / "messages" / NAME).inlined(),
        *braced(
            f'extern "C" __global__ void __launch_bounds__(block_size, {blocks}) {NAME}({signature})',
            _reducing(kernel) if kernel.reduce else _for_each_edge(kernel),
        ),
    ]
    return "\n".join(lines)
