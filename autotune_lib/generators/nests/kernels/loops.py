"""Prints the loops and conditions that isl builds around a thread's statements."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import islpy as isl

from autotune_lib.generators.expressions import (
    Access,
    Apply,
    Expression,
    applied,
    braced,
    linear,
    names_in,
    parts_of,
    rewritten,
    substituted,
)
from autotune_lib.generators.nests.model import Statement
from autotune_lib.generators.nests.sets import CHOICES, TRUE, from_isl

Element = Callable[[Access], str]
_Assignment = tuple[Access, Expression]


def _children(node: isl.AstNode) -> list[isl.AstNode]:
    if node.get_type() != isl.ast_node_type.block:
        return [node]
    children = node.block_get_children()
    return [each for place in range(len(children)) for each in _children(children.get_at(place))]


def _always_read(assignments: Sequence[_Assignment]) -> list[Access]:
    def without_choice(part: Expression) -> Expression | None:
        return TRUE if isinstance(part, Apply) and part.operator in CHOICES else None

    parts = (each for _, value in assignments for each in parts_of(rewritten(value, without_choice)))
    return list(dict.fromkeys(each for each in parts if isinstance(each, Access)))


def _is_same_element(one: Access, other: Expression) -> bool:
    if not (isinstance(other, Access) and one.array == other.array):
        return False
    return all(linear(Apply("-", pair)) == {} for pair in zip(one.operands, other.operands, strict=True))


@dataclass(frozen=True)
class LoopPrinter:
    statements: Sequence[Statement]
    c: Callable[..., str]  # spells an expression, with a way to spell its accesses
    type: Callable[[str], str]
    element: Element
    is_unrolled: bool  # whether the kernel has the parameter `unroll`

    def lines(self, node: isl.AstNode) -> Iterator[str]:
        match node.get_type():
            case isl.ast_node_type.block:
                yield from (line for each in _children(node) for line in self.lines(each))
            case isl.ast_node_type.for_:
                yield from self._loop(node)
            case isl.ast_node_type.if_:
                lines = braced(f"if ({self.c(from_isl(node.if_get_cond()))})", self.lines(node.if_get_then_node()))
                has_else = node.if_has_else_node()
                yield from [*lines[:-1], *braced("} else", self.lines(node.if_get_else_node()))] if has_else else lines
            case _:
                target, value = self._assignment(node)
                yield f"{self.element(target)} = {self.c(value, self.element)};"

    def _assignment(self, node: isl.AstNode) -> _Assignment:
        call = node.user_get_expr()
        statement = self.statements[int(call.get_op_arg(0).get_id().get_name()[1:])]
        values = {name: from_isl(call.get_op_arg(1 + place)) for place, name in enumerate(statement.iterators)}
        target = substituted(statement.target, values)
        assert isinstance(target, Access)
        return target, substituted(statement.value, values)

    def _loop(self, node: isl.AstNode) -> list[str]:
        name, body = self.c(from_isl(node.for_get_iterator())), _children(node.for_get_body())
        start, test, step = map(from_isl, (node.for_get_init(), node.for_get_cond(), node.for_get_inc()))
        lines, rest = list(self.lines(node.for_get_body())), f"{self.c(test)}; {name} += {self.c(step)})"
        if not self.is_unrolled or any(each.get_type() != isl.ast_node_type.user for each in body):
            return braced(f"for (int {name} = {self.c(start)}; {rest}", lines)
        has_room = substituted(test, {name: applied("+", name, applied("*", step, applied("-", "unroll", 1)))})
        batches = braced(f"while ({self.c(has_room)})", self._batch(list(map(self._assignment, body)), name, step))
        return braced("", [f"int {name} = {self.c(start)};", *batches, *braced(f"for (; {rest}", lines)])

    def _batch(self, assignments: Sequence[_Assignment], name: str, step: Expression) -> list[str]:
        """`unroll` steps, none of which waits for memory.

        Their inputs are loaded first, and what one step writes and the next reads stays in a register.
        """
        written, earlier = [target.array for target, _ in assignments], {name: applied("-", name, step)}
        moving = [each for each in _always_read(assignments) if name in names_in(each)]
        inputs = {each: f"input{at}" for at, each in enumerate(each for each in moving if each.array not in written)}
        carried = {
            read: place
            for place, (target, _) in enumerate(assignments)
            for read in moving
            if written.count(target.array) == 1 and _is_same_element(read, substituted(target, earlier))
        }
        kept = {place: read for read, place in carried.items()}

        def element(access: Access) -> str:
            if access in inputs:
                return f"{inputs[access]}[place]"
            return f"carried{carried[access]}" if access in carried else self.element(access)

        later, steps = {name: applied("+", name, applied("*", step, "place"))}, []
        for place, (target, value) in enumerate(assignments):
            steps.append(f"{self.element(target)} = {self.c(value, element)};")
            steps += [f"const {self.type(target.type)} latest{place} = {self.element(target)};"] * (place in kept)
        steps += (f"carried{place} = latest{place};" for place in kept)
        loads = [f"{own}[place] = {self.c(substituted(each, later), self.element)};" for each, own in inputs.items()]
        return [
            *(f"{self.type(each.type)} carried{place} = {self.element(each)};" for place, each in kept.items()),
            *(f"{self.type(each.type)} {own}[unroll];" for each, own in inputs.items()),
            *["#pragma unroll", *braced("for (int place = 0; place < unroll; place++)", loads)] * bool(loads),
            "#pragma unroll",
            *braced(f"for (int place = 0; place < unroll; place++, {name} += {self.c(step)})", steps),
        ]
