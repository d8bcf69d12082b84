"""What all kinds of kernel share: their statements as C++, their signature, and their entries in the spec."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import islpy as isl

from autotune_lib.generators.expressions import (
    CONSTANT,
    Access,
    Expression,
    Name,
    applied,
    braced,
    in_c,
    linear,
    of_linear,
    parts_of,
    product,
    substituted,
    type_in_c,
    whole,
)
from autotune_lib.generators.nests.dependences import schedule_of
from autotune_lib.generators.nests.kernels.loops import Element, LoopPrinter
from autotune_lib.generators.nests.model import Nest, Statement
from autotune_lib.generators.nests.parts import Part
from autotune_lib.generators.nests.sets import (
    DIM,
    TRUE,
    Range,
    builder_in,
    parameters_where,
    range_of,
    test_for,
    union,
    value_of,
    without,
)
from autotune_lib.generators.nests.storage import Storage

_LONGEST_TEST, _MOST_REFERENCES = 150, 24  # parts of an expression, and references in a `nest`


class Parameter(NamedTuple):
    values: list[int]
    default: Expression


@dataclass
class Launch:
    kernel: str
    constants: list[str]  # the parameters and terms that are the arguments of its template
    arguments: list[Expression]
    threads: Expression
    blocks: Expression
    when: Expression
    overlaps: bool
    shared_bytes: Expression = field(default_factory=lambda: whole(0))
    nest: dict[str, Any] | None = None


@dataclass
class Repeat:
    counter: str
    values: Range
    step: Expression
    body: list["Launch | Repeat"]


@dataclass
class Generated:
    """A nest's kernels, and what its spec says of them."""

    name: str
    nest: Nest
    storage: Storage
    sources: list[str] = field(default_factory=list)
    headers: set[str] = field(default_factory=lambda: {"nests/numbers.cuh"})
    parameters: dict[str, Parameter] = field(default_factory=dict)
    terms: dict[str, Expression] = field(default_factory=dict)
    restrictions: list[Expression] = field(default_factory=list)
    worth_trying: list[Expression] = field(default_factory=list)
    workspace: dict[str, Expression] = field(default_factory=dict)
    launches: list[Launch | Repeat] = field(default_factory=list)


def coordinates(count: int, letter: str = "p") -> list[str]:
    return [f"{letter}{place}" for place in range(count)]


def at_point(statement: Statement, own: Sequence[Expression | str], names: Sequence[str]) -> Statement:
    """The iterations in which the statement's values `own` equal the kernel's variables `names`."""
    return statement.where(*(applied("==", *pair) for pair in zip(own, names, strict=True)))


def in_tile(names: Sequence[str]) -> isl.Set:
    """Each of these coordinates lies between the kernel's variables for its first and its last value."""
    return parameters_where(*(Range(Name(f"first_{each}"), Name(f"last_{each}")).holds(each) for each in names))


class Writer:
    """Writes one kernel. Its variables, such as the coordinates p0 and p1 of a point, are parameters for isl."""

    def __init__(
        self, generated: Generated, statements: Sequence[Statement], counters: Sequence[str], overlaps: bool
    ) -> None:
        """`counters` are those of the host's loops. With `overlaps`, it may begin before the last launch has ended."""
        self.generated, self.nest, self.storage, self.counters = generated, generated.nest, generated.storage, counters
        self._number, self._statements, self._overlaps = len(generated.sources), statements, overlaps
        self._constants: dict[str, str] = {}  # the template's parameters, each with its name in the spec
        needed = union(each.domain.params() for each in statements).remove_divs().coalesce()
        if len(list(parts_of(test_for(needed, self.nest.valid)))) > _LONGEST_TEST:
            needed = isl.Set.from_basic_set(needed.simple_hull())
        self.when, self.context = test_for(needed, self.nest.valid), needed & self.nest.valid

    def own(self, name: str) -> str:
        return f"k{self._number}_{name}"

    def parameter(self, name: str, values: list[int], default: Expression | int) -> str:
        """Adds a tuned parameter, and returns its name in the spec."""
        self.generated.parameters[self.own(name)] = Parameter(values, whole(default))
        return self._constants.setdefault(name, self.own(name))

    def term(self, name: str, value: Expression, is_compiled: bool = True) -> str:
        self.generated.terms[self.own(name)] = value
        return self._constants.setdefault(name, self.own(name)) if is_compiled else self.own(name)

    def in_spec(self, value: Expression) -> Expression:
        """Gives the template's parameters their names in the spec."""
        return substituted(value, {name: Name(each) for name, each in self._constants.items()})

    def extents(self, points: isl.Set) -> list[Expression]:
        """The length of each side of the points' box, over all launches."""
        always = without(points, self.counters)
        return [range_of(always, dim).count for dim in range(points.dim(DIM))]

    def type(self, kind: str) -> str:
        return type_in_c(kind, self.nest.real)

    def element(self, access: Access) -> str:
        if access.array in self.storage.registers:
            return access.array
        return f"{access.array}[{self.c(self.storage.offset(access))}]"

    def c(self, value: Expression, element: Element | None = None) -> str:
        sizes = {each: Name(each) for each in self.nest.sizes}  # they are passed as int
        return in_c(substituted(value, sizes), self.nest.real, element or self.element)

    def test(self, wanted: isl.Set, context: isl.Set | None = None) -> Expression:
        return test_for(wanted, self.context if context is None else self.context & context)

    def or_zero(self, test: Expression, value: str) -> str:
        return value if test == TRUE else f"({self.c(test)}) ? {value} : 0"

    def iterators_of(self, statement: Statement) -> dict[str, Expression]:
        """Their values, for a statement that has one iteration for each value of the kernel's variables."""
        only, context = statement.domain.lexmin_pw_multi_aff(), statement.domain.params()
        return {name: value_of(only.get_pw_aff(place), context) for place, name in enumerate(statement.iterators)}

    def body(self, statements: Sequence[Statement], context: isl.Set, element: Element | None = None) -> list[str]:
        """The statements' iterations in their order in C."""
        if not (statements := [each for each in statements if not each.domain.intersect_params(context).is_empty()]):
            return []
        schedule = schedule_of(statements)
        tree = builder_in(self.context & context, schedule.space).node_from_schedule_map(schedule)
        used = dict.fromkeys(access.array for each in statements for access, _ in each.accesses)
        own = (self.nest.variables[name] for name in used if name in self.storage.registers)
        printer = LoopPrinter(statements, self.c, self.type, element or self.element, "unroll" in self._constants)
        return [*(f"{self.type(each.type)} {each.name} = 0;" for each in own), *printer.lines(tree)]

    def tile_corner(
        self, names: Sequence[str], ranges: Sequence[Range], tiles: Sequence[str]
    ) -> tuple[list[str], Expression]:
        """Takes a block's place from `block`: a tile of the last coordinates, and one value of each of the others.

        Returns those lines, and the number of blocks.
        """
        lines, counts = [], list[Expression]()
        for place in reversed(range(len(names))):
            tile = tiles[place - len(names)] if len(names) - place <= len(tiles) else ""
            counts.append(applied("ceil_div", ranges[place].count, tile or 1))
            taken = f"take(block, {self.c(counts[-1])})" if place else "int(block)"
            start = self.c(applied("+", ranges[place].first, applied("*", taken, tile or 1)))
            lines.append(f"const int {'first_' * bool(tile)}{names[place]} = {start};")
        return lines, product(counts)

    def known_of_tile(self, names: Sequence[str], ranges: Sequence[Range], tiled: int) -> isl.Set:
        """What holds for every point of a tile: it may end beyond the box, but does not begin before it."""
        tests = [applied("<=", each.first, name) for name, each in zip(names, ranges, strict=True)]
        return parameters_where(*tests, *map(Range.holds, ranges, names[: len(names) - tiled]))

    def loop_nest(
        self, part: Part, tiles: Sequence[str], terms: Mapping[str, str | None] | None = None
    ) -> dict[str, Any]:
        """The spec's `nest`, for the tile model. `terms` has the tile of each iterator that a sum runs over."""
        names, loops, references = coordinates(part.dimensions), dict[str, Any](), dict[str, None]()
        for name, extent, tile in zip(
            names, self.extents(part.point_set), [*"1" * len(names), *tiles][len(tiles) :], strict=True
        ):
            loops[name] = {"extent": extent, "tile": tile, "parallel": True}
        others = dict(zip(terms or {}, coordinates(len(terms or {}), "r"), strict=True))
        if part.summed and terms:
            for name, extent in zip(terms, self.extents(part.summed.mapped_to([*terms]).range()), strict=True):
                loops[others[name]] = {"extent": extent} | ({"tile": terms[name]} if terms[name] else {})
        for statement, point in part.points.items():
            known = {**dict(zip(point, names, strict=True)), **others, CONSTANT: CONSTANT}
            for access in (
                each for each, _ in statement.accesses if each.operands and each.array in self.storage.sides
            ):
                forms = (linear(substituted(each, statement.solved)) or {} for each in access.operands)
                indices = (
                    of_linear({known[name]: each for name, each in form.items() if name in known}) for form in forms
                )
                references[f"{access.array}_" + "".join(f"[{in_c(each)}]" for each in indices)] = None
        return {"loops": loops, "references": list(references)[:_MOST_REFERENCES]}

    def launch(
        self,
        lines: Sequence[str],
        bounds: str,
        threads: Expression | str,
        blocks: Expression,
        more: Sequence[str] = (),
        shares_results: bool = False,
    ) -> Launch:
        """Adds the kernel with these lines. `more` declares further parameters, whose arguments the caller adds.

        With `shares_results`, threads read what others write. The compiler may move a restricted load past a barrier.
        """
        name, words = f"{self.generated.name}_{self._number}", set(re.findall(r"\w+", "\n".join(lines)))
        strides = {
            key: each
            for array in self.storage.sides
            for key, each in self.storage.strides(array).items()
            if key in words
        }
        lines = [*(f"const int64 {key} = {self.c(each)};" for key, each in strides.items()), *lines]
        words = set(re.findall(r"\w+", "\n".join(lines)))
        passable = (key for key, each in self.nest.variables.items() if each.is_parameter or key in self.storage.sides)
        given = [(self._declared(each), Name(each)) for each in passable if each in words]
        given += [(f"int {each}", Name(each)) for each in self.counters if each in words]
        template = f"template <{', '.join(f'int {each}' for each in self._constants)}>"
        signature = ", ".join(declarations := [*(declared for declared, _ in given), *more])
        signature = signature.replace(" __restrict__", "") if shares_results else signature
        source = [f"// {self._places()}"]
        if self._overlaps:
            # A restricted parameter of the kernel itself would let the compiler load from it before the wait.
            self.generated.headers.add("include/overlap.cuh")
            source += [template, *braced(f"__device__ __forceinline__ void {name}_work({signature})", lines), ""]
            passed = ", ".join(declared.split()[-1] for declared in declarations)
            lines = ["wait_for_earlier_launches();", f"{name}_work<{', '.join(self._constants)}>({passed});"]
            signature = signature.replace(" __restrict__", "")
        source += [template, f"__global__ void __launch_bounds__({bounds})", *braced(f"{name}({signature})", lines)]
        self.generated.sources.append("\n".join(source))
        counted = applied("max", 1, self.in_spec(blocks))
        return Launch(
            name,
            [*self._constants.values()],
            [each for _, each in given],
            self.in_spec(whole(threads)),
            counted,
            self.when,
            self._overlaps,
        )

    def _places(self) -> str:
        """Where the kernel's statements stand in the C."""
        file = self._statements[0].line.rpartition(", line")[0]
        return ", ".join(dict.fromkeys(each.line for each in self._statements)).replace(f", {file}, line", ",")

    def _declared(self, name: str) -> str:
        kind = "int" if name in self.nest.sizes else self.type(self.nest.variables[name].type)
        if name not in self.storage.sides:
            return f"{kind} {name}"
        is_written = any(each.target.array == name for each in self._statements)
        return f"{'const ' * (not is_written)}{kind}* __restrict__ {name}"
