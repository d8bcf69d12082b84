"""Reads a C function as a loop nest, and refuses by its line whatever is not affine."""

import keyword
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import reduce
from itertools import count, product
from typing import Any

import islpy as isl
from pycparser import c_ast

from autotune_lib.generators.expressions import (
    CONSTANT,
    FLOATING,
    TYPES,
    Access,
    Apply,
    Expression,
    Name,
    Number,
    applied,
    cast,
    in_c,
    linear,
    names_in,
    parts_of,
    whole,
)
from autotune_lib.generators.nests.c_syntax import MATHEMATICS, Reader, binary, choice, line_of, parsed, refuse, spelt
from autotune_lib.generators.nests.model import Loop, Nest, Statement, Variable
from autotune_lib.generators.nests.preprocessing import Declaration
from autotune_lib.generators.nests.sets import DIM, PARAMETER, NotAffine, dims, parameters_where, set_of
from autotune_lib.generators.nests.wrapping import Wrapping

MAX_STATEMENTS, MAX_DEPTH = 100, 8
# The words of C++, CUDA and isl, and those of the generated code.
_RESERVED = re.compile(
    r"[pchr]\d+|x\d+_|\w+_(stride\d+|window|from|to|next)|(k\d+|first|last|tile|warp|grid_size|block_size)_\w+|__\w+"
    r"|class|new|delete|this|template|typename|namespace|using|operator|private|public|protected|friend|virtual|try"
    r"|catch|throw|export|explicit|mutable|and|or|not|xor|bool|true|false|asm|compl|nullptr|constexpr|u?int\d+|value_t"
    r"|threadIdx|blockIdx|blockDim|gridDim|warpSize|kernel_tuner|Add|Multiply|Least|Most|OrNan|Sum|Window|Contraction"
    r"|(?i:and|or|not|true|false|min|max|mod|exists|implies|rat|infty|infinity|nan|floor|ceil|floord|ceild)"
    r"|least|most|take|floor_div|ceil_div|infinity|not_a_number|abs|block|blocks|threads|total|old|cell|shared|splits?"
    r"|lanes|across|unroll|steps|window|product|sums|has_point|(input|carried|latest)\d+|term_at|for_tile|is_final"
    r"|wait_for_earlier_launches|partials|tickets|place|" + "|".join(MATHEMATICS)
)
_NO_SIZE_NAMES = ("min", "max", "abs", "ceil", "floor", "value_bytes", "multiprocessors")
_STEPS = {"p++": 1, "++": 1, "p--": -1, "--": -1}


def _walk(node: Any) -> Iterator[Any]:
    yield node
    for child in node:
        yield from _walk(child)


def _assigned(node: Any) -> Counter[str]:
    """How often the code assigns to each plain name."""
    targets = (
        each.lvalue if isinstance(each, c_ast.Assignment) else each.expr
        for each in _walk(node)
        if isinstance(each, c_ast.Assignment) or (isinstance(each, c_ast.UnaryOp) and each.op in _STEPS)
    )
    return Counter(each.name for each in targets if isinstance(each, c_ast.ID))


class _Function(Reader):
    def __init__(self, own_functions: Collection[str]) -> None:
        super().__init__(own_functions)
        self.variables: dict[str, Variable] = {}
        self.statements: list[Statement] = []
        self.excluded = list[isl.Set]()  # the sizes at which a bound, an index or a condition would wrap around
        self._guards = list[tuple[Expression, set[str]]]()  # tests of the data, and the variables from before each
        self._loops, self._places, self._domain = list[Loop](), list[int](), isl.Set("{ [] }")
        self._numbers, self._names, self._counters = count(0, 2), set[str](), set[str]()

    def _new_name(self, spelling: str) -> str:
        name = (
            spelling.lstrip("_") + "_"
            if _RESERVED.fullmatch(spelling)
            else re.sub(r"\W", "_", spelling, flags=re.ASCII)
        )
        while name in self._names:
            name += "_"
        self._names.add(name)
        return name

    def read(self, trees: Sequence[Any]) -> None:
        *others, function = trees
        for each in others:
            self._outside(each)
        signature, self._body = function.decl.type, function.body
        if spelt(c_ast.Typename(None, [], None, signature.type)).split()[0] != "void" or "*" in spelt(signature.type):
            refuse(function, "the function must return void: give it a pointer for its result")
        self._changes, self.scope = _assigned(function.body), self.scope.new_child()
        for each in signature.args.params if signature.args else ():
            if isinstance(each, c_ast.Decl):
                self._parameter(each)
        self._statement(function.body)
        for statement in self.statements:
            for each in (*parts_of(statement.target), *parts_of(statement.value))[1:]:
                if isinstance(each, Access) and each.array in self._counters:
                    name = self.variables[each.array].spelling
                    raise ValueError(f"{statement.line}: {name} is a loop's counter, and is used outside that loop")

    def _outside(self, node: Any) -> None:
        """A declaration that the function does not use may be anything."""
        if isinstance(node, c_ast.Typedef):
            self.typedefs[node.name] = node.type
            return
        if isinstance(node, c_ast.FuncDef):
            self.functions[node.decl.name] = node
            return
        with suppress(ValueError):
            if not isinstance(node.type, c_ast.Enum):
                self.scope[node.name] = self.constant(node)
                return
            value: Expression = Number("-1")
            for each in node.type.values.enumerators:
                value = self.scope[each.name] = self.expression(each.value) if each.value else applied("+", value, 1)

    def _variable(self, node: Any, is_parameter: bool = False) -> Variable:
        kind, sides = self.type_of(node.type)
        variable = Variable(self._new_name(node.name), node.name, kind, line_of(node), sides, is_parameter)
        self.variables[variable.name] = self.scope[node.name] = variable
        return variable

    def _parameter(self, node: Any) -> None:
        variable = self._variable(node, is_parameter=True)
        if not re.fullmatch(r"\w+", node.name, re.ASCII) or node.name in ("xp", "rng"):
            refuse(node, f"a parameter cannot be called {node.name}: rename it")
        if node.name in self._changes and not variable.declared:
            own = self._variable(node)
            self._add(node, Access(own.name, (), own.type), Name(variable.name, variable.type))

    def _declaration(self, node: Any) -> None:
        kind, sides = self.type_of(node.type)
        if isinstance(node.type, c_ast.PtrDecl):
            refuse(node, f"{node.name} is a pointer: write the array's own name and its indices where it is used")
        if "const" in node.quals and node.init and (sides or node.storage):
            self.scope[node.name] = self.constant(node)
            return
        if node.storage not in ([], ["register"]) or (None in sides and not node.init):
            refuse(node, f"{node.name} must be a plain variable, a constant, or an array with all its sides")
        if sides and node.init:
            table, variable = self.table(node), self._variable(node)
            variable.declared = list(map(whole, table.sides))
            for place, each in zip(product(*map(range, table.sides)), table.values, strict=True):
                self._add(node, Access(variable.name, tuple(map(whole, place)), kind), each)
            return
        value = self.expression(node.init) if node.init else None
        if value is not None and node.name not in self._changes and self._is_of_sizes(cast(value, kind)):
            self.scope[node.name] = cast(value, kind)
            return
        variable = self._variable(node)
        if value is not None:
            self._add(node, Access(variable.name, (), kind), value)

    def _is_of_sizes(self, value: Expression) -> bool:
        """Whether it is a whole number that depends only on iterators and parameters."""
        return all(each.type not in FLOATING and not isinstance(each, Access) for each in parts_of(value))

    @contextmanager
    def _block(self) -> Iterator[None]:
        outer = self.scope, self._domain, list(self._loops), list(self._places)
        self.scope = self.scope.new_child()
        yield
        self.scope, self._domain, self._loops, self._places = outer

    def _statement(self, node: Any) -> None:
        match node:
            case None | c_ast.EmptyStatement() | c_ast.Pragma() | c_ast.Cast(expr=c_ast.ID()):
                pass
            case c_ast.Return(expr=None) if node is self._body.block_items[-1]:
                pass
            case c_ast.Compound():
                with self._block():
                    for each in node.block_items or ():
                        self._statement(each)
            case c_ast.ExprList():
                for each in node.exprs:
                    self._statement(each)
            case c_ast.Decl():
                self._declaration(node)
            case c_ast.Assignment() | c_ast.UnaryOp(op="++" | "--" | "p++" | "p--"):
                self._assignment(node)
            case c_ast.For():
                self._loop(node)
            case c_ast.If():
                self._condition(node)
            case c_ast.FuncCall():
                self.expression(node)
            case _:
                refuse(node, f"`{spelt(node)}` is not affine: a loop nest has only `for`, `if` and assignments")

    def _sides(self, node: Any) -> tuple[Access, Expression]:
        """An assignment's target, and its whole value."""
        if isinstance(node, c_ast.UnaryOp):
            left, operator, value = node.expr, node.op[-1], whole(1)
        else:
            left, operator, is_chain = node.lvalue, node.op[:-1], isinstance(node.rvalue, c_ast.Assignment)
            value = self._assignment(node.rvalue) if is_chain else self.expression(node.rvalue)
        if not isinstance(target := self.expression(left), Access):
            refuse(node, f"`{spelt(left)}` is a loop's counter or a constant, and cannot be assigned here")
        return target, binary(operator, target, value) if operator else value

    def _assignment(self, node: Any) -> Access:
        target, value = self._sides(node)
        self._add(node, target, value)
        return target

    def _add(self, node: Any, target: Access, value: Expression) -> None:
        if len(self.statements) == MAX_STATEMENTS:
            refuse(node, f"the function has more than the limit of {MAX_STATEMENTS} assignments")
        variable, spelling = self.variables[target.array], self.variables[target.array].spelling
        is_only = self._changes[spelling] == 1 and not variable.declared and self.scope[spelling] is variable
        if is_only and isinstance(node, c_ast.Assignment) and self._is_of_sizes(cast(value, variable.type)):
            self.scope[spelling] = cast(value, variable.type)  # so that `at = i * n + j` can be an index in this block
        for guard, outer in reversed(self._guards):
            value = choice(guard, cast(value, target.type), target if target.array in outer else Number("0"))
        resolved, value = (self._wrapping(node).resolved(each, self._domain) for each in (target, value))
        assert isinstance(resolved, Access)
        loops, places = tuple(self._loops), (*self._places, next(self._numbers))
        self.statements.append(Statement(loops, places, self._domain, resolved, value, line_of(node)))

    @property
    def _iterators(self) -> list[str]:
        return [each.name for each in self._loops]

    def _wrapping(self, node: Any) -> Wrapping:
        return Wrapping(self.excluded, self._iterators, line_of(node))

    def _points(self, node: Any, test: Expression) -> isl.Set:
        try:
            return set_of(test, self._iterators)
        except NotAffine as error:
            refuse(node, f"{why_not_affine(error.part, self.variables)}, and bounds and conditions must be affine")

    def _loop(self, node: Any) -> None:
        match node.init:
            case c_ast.DeclList(decls=[c_ast.Decl(name=name, init=start) as only]) if start:
                kind = self.type_of(only.type)[0]
            case c_ast.Assignment(op="=", lvalue=c_ast.ID(name=name), rvalue=start):
                if not isinstance(counter := self.expression(node.init.lvalue), Access):
                    refuse(node, f"{name} is already the counter of an outer loop")
                kind = counter.type
                self._counters.add(counter.array)
            case _:
                refuse(node, "a loop must begin by setting its one counter")
        if kind in FLOATING or TYPES.index(kind) < TYPES.index("int") or not node.cond or len(self._loops) == MAX_DEPTH:
            refuse(node, f"a loop needs a condition and a counter that is an int or wider, at most {MAX_DEPTH} deep")
        first = self.expression(start)
        self._wrapping(node).exclude(Apply("cast", (first,), kind), self._domain)
        with self._block():
            iterator = self.scope[name] = Name(self._new_name(name), kind)
            step, test = self._step(node, name, iterator), self.expression(node.cond)
            self._loops.append(Loop(iterator.name, 1 if step > 0 else -1))
            self._places.append(next(self._numbers))
            taken = Apply("-", (iterator, first) if step > 0 else (first, iterator))
            on_steps = Apply("==", (Apply("%", (taken, Number(str(abs(step))))), Number("0")))
            ahead = self._domain.add_dims(DIM, 1) & self._points(node, Apply("&&", (applied(">=", taken, 0), on_steps)))
            outer, sign = dims(len(self._loops) - 1)[1:-1] + ", " * (len(self._loops) > 1), "<" if step > 0 else ">"
            later = isl.Map(f"{{ [{outer}a] -> [{outer}b] : a {sign} b }}")
            reached = ahead - (ahead - self._points(node, test)).apply(later)
            self._wrapping(node).exclude(test, reached)
            self._domain = (reached & self._points(node, test)).coalesce()
            sizes = (applied(">=", each, 0) for each in self._domain.get_var_names(PARAMETER))
            if not self._domain.intersect_params(parameters_where(*sizes)).is_bounded() and not self._ends(test, step):
                refuse(node, "this loop does not always end")
            self._statement(node.stmt)

    def _ends(self, test: Expression, step: int) -> bool:
        """A loop that runs until `i != n` is taken to begin on the right side of n."""
        if not (isinstance(test, Apply) and test.operator == "!=" and abs(step) == 1):
            return False
        sides = test.operands if self._loops[-1].name in names_in(test.operands[0]) else test.operands[::-1]
        wrong = self._domain - set_of(Apply("<" if step > 0 else ">", sides), self._iterators)
        self._domain -= wrong
        self.excluded.append(wrong.params())
        return self._domain.is_bounded()

    def _step(self, loop: Any, name: str, iterator: Name) -> int:
        form = None
        match loop.next:
            case c_ast.UnaryOp(op=operator, expr=c_ast.ID(name=found)) if found == name and operator in _STEPS:
                return _STEPS[operator]
            case c_ast.Assignment(op="=" | "+=" | "-=" as operator, lvalue=c_ast.ID(name=found)) if found == name:
                value = self.expression(loop.next.rvalue)
                form = linear(
                    Apply("-", (value, iterator)) if operator == "=" else Apply(operator[0], (Number("0"), value))
                )
        if form is None or form.keys() != {CONSTANT}:
            refuse(loop, f"{name} must change by a constant in each step")
        return form[CONSTANT]

    def _condition(self, node: Any) -> None:
        if (test := self._wrapping(node).exact(given := self.expression(node.cond), self._domain)) is None:
            if node.iffalse is None and self._begins_affine(node, node.cond):  # which may keep the rest inside an array
                rest = c_ast.If(node.cond.right, node.iftrue, None, node.coord)
                self._condition(c_ast.If(node.cond.left, rest, None, node.coord))
            elif not self._choose_value(node, given):
                self._guard(node, given)
            return
        holds = self._points(node, test)
        for branch, points in ((node.iftrue, self._domain & holds), (node.iffalse, self._domain - holds)):
            with self._block():
                self._domain = points.coalesce()
                self._statement(branch)

    def _begins_affine(self, node: Any, test: Any) -> bool:
        """Whether the test is a chain of && whose first part is affine."""
        if not (isinstance(test, c_ast.BinaryOp) and test.op == "&&"):
            return False
        is_affine = self._wrapping(node).exact(self.expression(test.left), self._domain) is not None
        return is_affine or self._begins_affine(node, test.left)

    def _choose_value(self, node: Any, test: Expression) -> bool:
        """If a condition that is not affine only chooses what one element becomes, this adds that assignment."""
        branches = [_only_statement(each) for each in (node.iftrue, node.iffalse)]
        if not all(each is None or _is_plain_assignment(each) for each in branches):
            return False
        sides = [each and self._sides(each) for each in branches]
        if len(targets := {each[0] for each in sides if each}) != 1:
            return False
        target = targets.pop()
        self._add(node, target, choice(test, *(cast(each[1], target.type) if each else target for each in sides)))
        return True

    def _guard(self, node: Any, test: Expression) -> None:
        """Keeps the test in a variable, with which each assignment chooses between its new and its old value."""
        name = self._new_name("holds")
        self.variables[name] = self.scope[f" {name}"] = Variable(name, f" {name}", "int", line_of(node))
        self._add(node, holds := Access(name, (), "int"), cast(test, "bool"))
        for branch, guard in ((node.iftrue, holds), (node.iffalse, Apply("!", (holds,)))):
            with self._block():
                self._guards.append((guard, {*self.variables}))
                self._statement(branch)
                self._guards.pop()


def _only_statement(node: Any) -> Any:
    is_one = isinstance(node, c_ast.Compound) and len(node.block_items or ()) == 1
    return _only_statement(node.block_items[0]) if is_one else node


def _is_plain_assignment(node: Any) -> bool:
    is_step = isinstance(node, c_ast.UnaryOp) and node.op in _STEPS
    return is_step or (isinstance(node, c_ast.Assignment) and not isinstance(node.rvalue, c_ast.Assignment))


def why_not_affine(part: Expression, variables: dict[str, Variable]) -> str:
    def element(access: Access) -> str:
        return variables[access.array].spelling + "".join(f"[{in_c(each, '', element)}]" for each in access.operands)

    text = re.sub(r"\b(\w*[^\W_])_+\b", r"\1", in_c(part, "", element))
    return f"`{text}` {'depends on the data' if isinstance(part, Access) else 'is not affine'}"


def nest_of(declarations: Sequence[Declaration], function: Declaration) -> Nest:
    """The nest as it is written. `shapes.with_shapes` completes it."""
    (reader := _Function({each.function for each in declarations})).read(parsed(declarations, function.text))
    variables, statements = reader.variables, reader.statements
    accesses = [
        part for each in statements for part in (each.target, *parts_of(each.value)) if isinstance(part, Access)
    ]
    sides = (side for each in variables.values() if each.is_parameter for side in each.declared if side)
    sets = (*(each.domain for each in statements), *reader.excluded)
    used = names_in(*accesses, *sides).union(*(each.get_var_names(PARAMETER) for each in sets))
    sizes = [
        name for name, each in variables.items() if name in used and each.is_parameter and each.type not in FLOATING
    ]
    for each in map(variables.__getitem__, sizes):
        if keyword.iskeyword(each.spelling) or each.spelling in _NO_SIZE_NAMES or not each.spelling[0].isalpha():
            raise ValueError(f"{each.line}: a size cannot be called {each.spelling}: rename it")
    natural = parameters_where(*(applied(">=", each, 0) for each in sizes))
    statements = [replace(each, domain=each.domain.intersect_params(natural).coalesce()) for each in statements]
    floats = [each.type for each in variables.values() if each.is_parameter and each.declared and each.type in FLOATING]
    real = floats[0] if len(set(floats)) == 1 else ""
    valid = reduce(isl.Set.subtract, reader.excluded, natural)
    kept = [each for each in statements if not each.domain.intersect_params(valid).is_empty()]
    return Nest(function.function, variables, kept, sizes, valid.coalesce(), real)
