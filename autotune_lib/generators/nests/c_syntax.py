"""Reads C's types and expressions from pycparser's tree."""

import math
import re
from collections import ChainMap
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple, NoReturn

from pycparser import CParser, c_ast, c_generator
from pycparser.c_parser import ParseError

from autotune_lib.generators.expressions import (
    COMPARISONS,
    CONSTANT,
    FLOATING,
    Access,
    Apply,
    Expression,
    Name,
    Number,
    cast,
    common_type,
    linear,
    parts_of,
    whole,
)
from autotune_lib.generators.nests.model import Variable
from autotune_lib.generators.nests.preprocessing import Declaration, first_error

_SYSTEM_TYPES = "".join(
    f"typedef {kind} {name};\n"
    for kind, names in {
        **{"signed char": "int8_t", "unsigned char": "uint8_t", "short": "int16_t", "unsigned short": "uint16_t"},
        **{"int": "int32_t", "unsigned": "uint32_t", "long": "int64_t ssize_t ptrdiff_t"},
        "unsigned long": "uint64_t size_t",
    }.items()
    for name in names.split()
)
MATHEMATICS = """
    sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh erf erfc
    tgamma lgamma fabs floor ceil round trunc rint nearbyint atan2 pow hypot fmod remainder fmin fmax fdim copysign fma
""".split()  # noqa: SIM905
_SPECIAL_NUMBERS = {"inf": "infinity", "huge_val": "infinity", "nan": "not_a_number"}
_PLAIN = re.compile(r"(typedef[\w\s*\[\]+-]*|[\w\s]*\bconst\b[\w\s\[\]()+*-]*=.*|enum\s*\w*\s*\{.*\}\s*);", re.DOTALL)
_TESTS_OF_NUMBERS = ("isnan", "isinf", "isinf_sign", "isfinite")
_MOST_ENTRIES = 128  # of an array with first values
_WHOLE_TYPES = {"char": ("signed char", "unsigned char"), "short": ("short", "unsigned short")}


def line_of(node: Any) -> str:
    return f"{node.coord.file}, line {node.coord.line}" if node.coord else "the function"


def refuse(node: Any, why: str) -> NoReturn:
    raise ValueError(f"{line_of(node)}: {why}")


def spelt(node: Any) -> str:
    return c_generator.CGenerator(reduce_parentheses=True).visit(node).strip().splitlines()[0][:80]


def parsed(declarations: Sequence[Declaration], function: str) -> list[Any]:
    """The trees of the plain typedefs, constants and formulas, and last of the function, which is given by its text."""

    def is_wanted(each: Declaration) -> bool:
        is_called = each.is_formula and each.text != function
        return bool(is_called or _PLAIN.fullmatch(each.code)) and not re.search(r"\b(struct|FILE)\b", each.code)

    texts = [each.text for each in declarations if is_wanted(each)]
    try:
        return CParser().parse(text := _SYSTEM_TYPES + "".join(texts) + function).ext
    except ParseError as error:
        place, _, message = (first_error(text) or str(error)).partition(": ")
        line = re.sub(r":(\d+).*", r", line \1", place)
        raise ValueError(f"{line}: this is not plain C: {message.removeprefix('error: ')}") from None


class Table(NamedTuple):
    """The first values of an array."""

    sides: list[int]
    values: list[Expression]

    def at(self, indices: Sequence[Expression]) -> Expression:
        """Chooses among the values by halves."""
        place: Expression = Number("0")
        for side, index in zip(self.sides, indices, strict=True):
            place = binary("+", binary("*", place, whole(side)), cast(index, "int"))
        if (form := linear(place)) is not None and form.keys() <= {CONSTANT}:
            return self.values[form.get(CONSTANT, 0) % len(self.values)]

        def among(first: int, end: int) -> Expression:
            if len({*self.values[first:end]}) == 1:
                return self.values[first]
            middle = (first + end) // 2
            is_early = cast(binary("<", place, whole(middle)), "bool")
            return Apply("?:", (is_early, among(first, middle), among(middle, end)), self.values[0].type)

        return among(0, len(self.values))


class Reader:
    """`scope` has what each name stands for: a variable, or an expression that takes its place."""

    def __init__(self, own_functions: Collection[str]) -> None:
        self.typedefs: dict[str, Any] = {}
        self.functions: dict[str, Any] = dict.fromkeys(own_functions)  # with the tree of each that is a formula
        self.scope = ChainMap[str, Variable | Expression | Table]()

    def table(self, node: Any) -> Table:
        kind, declared = self.type_of(node.type)
        forms = [linear(each) if each else {CONSTANT: len(getattr(node.init, "exprs", ()))} for each in declared]
        sides = [form[CONSTANT] for form in forms if form and form.keys() == {CONSTANT}]
        if len(sides) < len(forms) or not 0 < math.prod(sides) <= _MOST_ENTRIES:
            refuse(
                node, f"{node.name} has first values, so it needs constant sides and at most {_MOST_ENTRIES} elements"
            )

        def entries(given: Any, inner: list[int]) -> list[Expression]:
            if not inner:
                return [cast(self.expression(given), kind)]
            if not isinstance(given, c_ast.InitList) and self.expression(given) != Number("0"):
                refuse(node, f"the first values of {node.name} need braces around each row")
            found = [each for row in getattr(given, "exprs", ())[: inner[0]] for each in entries(row, inner[1:])]
            return found + [cast(Number("0"), kind)] * (math.prod(inner) - len(found))

        return Table(sides, entries(node.init, sides))

    def constant(self, node: Any) -> Expression | Table:
        kind, sides = self.type_of(node.type)
        found = self.table(node) if sides else cast(self.expression(node.init), kind)
        values = found.values if isinstance(found, Table) else [found]
        if any(isinstance(part, Access) for each in values for part in parts_of(each)):
            refuse(node, f"the values of {node.name} depend on the data: remove its `const`")
        return found

    def type_of(self, node: Any) -> tuple[str, list[Expression | None]]:
        """The type of a number, and the sides of the array that is made of those."""
        match node:
            case c_ast.ArrayDecl() | c_ast.PtrDecl() if not isinstance(node.type, c_ast.PtrDecl):
                kind, sides = self.type_of(node.type)
                return kind, [self.expression(node.dim) if getattr(node, "dim", None) else None, *sides]
            case c_ast.TypeDecl() | c_ast.Typename():
                return self.type_of(node.type)
            case c_ast.IdentifierType(names=[name]) if name in self.typedefs:
                return self.type_of(self.typedefs[name])
            case c_ast.IdentifierType(names=[("float" | "double" | "_Bool") as name]):
                return name.removeprefix("_").lower(), []
            case c_ast.IdentifierType(names=names) if {*names} <= {"signed", "unsigned", "long", "int", *_WHOLE_TYPES}:
                pair = ("long long", "unsigned long long") if "long" in names else ("int", "unsigned")
                signed, unsigned = next((_WHOLE_TYPES[each] for each in names if each in _WHOLE_TYPES), pair)
                return unsigned if "unsigned" in names else signed, []
        refuse(node, "a variable must be a float, a double, a whole number, or one block of memory that holds those")

    def expression(self, node: Any) -> Expression:
        match node:
            case c_ast.Constant():
                return _number(node)
            case c_ast.ID() | c_ast.ArrayRef() | c_ast.UnaryOp(op="*"):
                return self._element(node)
            case c_ast.UnaryOp(op="+"):
                return self.expression(node.expr)
            case c_ast.UnaryOp(op="-" | "!" | "~"):
                operand = self.expression(node.expr)
                return Apply(node.op, (operand,), "int" if node.op == "!" else common_type(operand))
            case c_ast.BinaryOp():
                return binary(node.op, self.expression(node.left), self.expression(node.right))
            case c_ast.TernaryOp():
                return choice(*map(self.expression, (node.cond, node.iftrue, node.iffalse)))
            case c_ast.Cast(expr=c_ast.Constant(type="long double")) if self.type_of(node.to_type) == ("double", []):
                return Number(node.expr.value[:-1], "double")  # as float.h has DBL_MAX
            case c_ast.Cast() if not (found := self.type_of(node.to_type))[1]:
                return cast(self.expression(node.expr), found[0])
            case c_ast.FuncCall(name=c_ast.ID()):
                return self._call(node)
        refuse(node, f"`{spelt(node)}` cannot be a part of an expression in a loop nest")

    def _element(self, node: Any) -> Expression:
        element, indices = node, list[Expression]()
        while not isinstance(node, c_ast.ID):
            if not (isinstance(node, c_ast.ArrayRef) or (isinstance(node, c_ast.UnaryOp) and node.op == "*")):
                refuse(element, f"`{spelt(element)}` computes with a pointer: write an array's name and its indices")
            indices.insert(0, self.expression(node.subscript) if isinstance(node, c_ast.ArrayRef) else Number("0"))
            node = node.name if isinstance(node, c_ast.ArrayRef) else node.expr
        if (found := self.scope.get(node.name)) is None:
            refuse(node, f"{node.name} is neither one of the function's parameters nor one of its own variables")
        if len(indices) != len(found.declared if isinstance(found, Variable) else getattr(found, "sides", ())):
            refuse(element, f"`{spelt(element)}` is not one number: give an array all of its indices")
        if isinstance(found, Table):
            return found.at(indices)
        if not isinstance(found, Variable):
            return found
        return (
            Name(found.name, found.type)
            if found.is_parameter and not indices
            else Access(found.name, tuple(indices), found.type)
        )

    def _call(self, node: Any) -> Expression:
        name = node.name.name.removeprefix("__builtin_")
        if name in self.functions:
            return self._formula(node, self.functions[name])
        plain, kind = (
            (name, "double") if name in (*MATHEMATICS, *_SPECIAL_NUMBERS) else (name.removesuffix("f"), "float")
        )
        if plain in _SPECIAL_NUMBERS:
            return cast(Apply(_SPECIAL_NUMBERS[plain], (), "float"), kind)
        if plain not in MATHEMATICS and name not in ("abs", "labs", "llabs", *_TESTS_OF_NUMBERS):
            refuse(node, f"it calls {name}, which a loop nest cannot: write the call out, or move it to the caller")
        operands = [self.expression(each) for each in (node.args.exprs if node.args else ())]
        if len(operands) != (3 if plain == "fma" else 2 if plain in MATHEMATICS[MATHEMATICS.index("atan2") :] else 1):
            refuse(node, f"{name} has the wrong number of arguments")
        if name in _TESTS_OF_NUMBERS:
            return _test_of_number(name, operands[0])
        if plain not in MATHEMATICS:
            plain, kind = "abs", "int" if name == "abs" else "long long"
        return Apply(plain, tuple(cast(each, kind) for each in operands), kind)

    def _formula(self, call: Any, function: Any) -> Expression:
        """The value of a function of the file's own that only returns an expression."""
        name, given = call.name.name, call.args.exprs if call.args else []
        if function is None:
            refuse(call, f"it calls {name}, which does more than return a number: write the call out")
        declared = [each for each in getattr(function.decl.type.args, "params", ()) if isinstance(each, c_ast.Decl)]
        kinds = [self.type_of(each.type) for each in (function.decl.type, *declared)]
        if len(declared) != len(given) or any(sides for _, sides in kinds):
            refuse(call, f"{name} must take and return plain numbers, and be given one for each parameter")
        values = (cast(self.expression(each), kind) for each, (kind, _) in zip(given, kinds[1:], strict=True))
        arguments = dict[str, Variable | Expression | Table](zip((each.name for each in declared), values, strict=True))
        outer, self.scope = self.scope, ChainMap(arguments, self.scope.maps[-1])
        found = self.expression(function.body.block_items[0].expr)
        self.scope = outer
        return cast(found, kinds[0][0])


def _test_of_number(name: str, value: Expression) -> Expression:
    infinity = Apply("infinity", (), "float")
    above, below = (binary("==", value, each) for each in (infinity, Apply("-", (infinity,), "float")))
    if name == "isfinite":
        return binary("&&", binary("==", value, value), Apply("!", (binary("||", above, below),)))
    return binary("!=", value, value) if name == "isnan" else binary("-", above, below)


def binary(operator: str, left: Expression, right: Expression) -> Expression:
    kind = common_type(left) if operator in ("<<", ">>") else common_type(left, right)
    return Apply(operator, (left, right), "int" if operator in (*COMPARISONS, "&&", "||") else kind)


def choice(test: Expression, then: Expression, otherwise: Expression) -> Expression:
    return Apply("?:", (test, then, otherwise), common_type(then, otherwise))


def _number(node: Any) -> Number:
    if node.type in FLOATING:
        return Number(node.value, node.type)
    if node.type == "char" and len(node.value) == 3:
        return Number(str(ord(node.value[1])))
    if "int" not in node.type:
        refuse(node, f"{node.value} is no float, double or whole number")
    digits = node.value.rstrip("uUlL")
    value = int(digits, 8 if digits.isdecimal() and digits[0] == "0" else 0)
    is_unsigned = "unsigned" in node.type or (digits[0] == "0" and value.bit_length() in (32, 64))
    is_long = "long" in node.type or value >= 2 ** (31 + is_unsigned)
    return Number(str(value), (("int", "unsigned"), ("long long", "unsigned long long"))[is_long][is_unsigned])
