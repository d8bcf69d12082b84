"""The arithmetic in a spec: Python's syntax, limited to numbers, names and a few functions.

`evaluate` works on numbers, and `evaluate_each` and `Columns` on NumPy arrays, for many configurations at once.
"""

import ast
import hashlib
import itertools
import math
from collections.abc import Collection, Mapping, Sequence
from functools import cache, lru_cache, partial, reduce
from types import CodeType
from typing import Any

import numpy as np

Value = bool | int | float | str  # of a parameter


class TooLarge(ValueError):
    """An expression's value is past the limit."""


def _power(base: float, exponent: float) -> float:
    math.pow(base, exponent)  # overflows at once, where whole numbers would grow without end
    return base**exponent


_FUNCTIONS = {"min": min, "max": max, "abs": abs, "ceil": math.ceil, "floor": math.floor}
_OPERATORS = {
    "_Pow": _power,
    "_LShift": lambda number, places: number * _power(2, places),
    "_RShift": lambda number, places: number // _power(2, places),
    "_BitAnd": lambda first, second: int(first) & int(second),
    "_BitOr": lambda first, second: int(first) | int(second),
    "_BitXor": lambda first, second: int(first) ^ int(second),
}
_GLOBALS = {"__builtins__": {}, **_FUNCTIONS, **_OPERATORS}
_ARRAY_GLOBALS = {
    "__builtins__": {},
    "min": np.minimum,
    "max": np.maximum,
    "abs": np.abs,
    "ceil": np.ceil,
    "floor": np.floor,
    "_Pow": np.float_power,
    "_LShift": lambda number, places: number * np.exp2(places),
    "_RShift": lambda number, places: number // np.exp2(places),
    "_BitAnd": lambda first, second: np.float64(np.int64(first) & np.int64(second)),
    "_BitOr": lambda first, second: np.float64(np.int64(first) | np.int64(second)),
    "_BitXor": lambda first, second: np.float64(np.int64(first) ^ np.int64(second)),
    "_if": np.where,
    "_And": lambda first, second: np.where(first, second, first),
    "_Or": lambda first, second: np.where(first, first, second),
    "_not": np.logical_not,
    "_number": np.float64,  # NumPy's booleans do not add up as Python's do
}
_NODES = (
    *(ast.Expression, ast.Constant, ast.Name, ast.Load, ast.Call, ast.IfExp, ast.Compare, ast.BoolOp, ast.And, ast.Or),
    *(ast.UnaryOp, ast.Not, ast.USub, ast.BinOp, ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod),
    *(ast.Eq, ast.NotEq, ast.Lt, ast.LtE, ast.Gt, ast.GtE),
)
_LARGEST = 1e38


def number_of(value: Value) -> float:
    """A parameter's value in an expression. Text is only compared, so it becomes a hash that a float holds exactly."""
    return 2**52 + int.from_bytes(hashlib.sha256(value.encode()).digest()[:6]) if isinstance(value, str) else +value


def _call(name: str, *arguments: ast.expr) -> ast.expr:
    return ast.Call(ast.Name(name, ast.Load()), list(arguments), [])


class _Simplified(ast.NodeTransformer):
    """Turns `in` into comparisons, text that is compared into its number, and the rarer operators into calls."""

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        return _call(name, node.left, node.right) if (name := f"_{type(node.op).__name__}") in _OPERATORS else node

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        if isinstance(node.ops[0], ast.In | ast.NotIn) and (test := _membership(node.left, *node.comparators)):
            return self.visit(test if isinstance(node.ops[0], ast.In) else ast.UnaryOp(ast.Not(), test))
        for side in (node.left, *node.comparators):
            if isinstance(side, ast.Constant) and isinstance(side.value, str):
                side.value = number_of(side.value)
        return self.generic_visit(node)


def _membership(item: ast.expr, *collections: ast.expr) -> ast.expr | None:
    match collections:
        case [ast.List(members) | ast.Tuple(members) | ast.Set(members)] if members:
            tests = [ast.unparse(ast.Compare(item, [ast.Eq()], [each])) for each in members]
        case [ast.Call(ast.Name("range"), limits, [])] if 1 <= len(limits) <= 3:
            texts = [f"({ast.unparse(each)})" for each in (item, *limits)]
            value, start, stop, step = [texts[0], *["0"] * (len(limits) == 1), *texts[1:], "1"][:4]
            tests = [
                f"0 <= ({value} - {start}) / {step} < ({stop} - {start}) / {step} and ({value} - {start}) % {step} == 0"
            ]
        case _:
            return None
    if any(isinstance(each, ast.In | ast.NotIn) for part in (item, *collections) for each in ast.walk(part)):
        return None  # each level would multiply the text
    return ast.parse(" or ".join(tests), mode="eval").body


def parsed(text: str) -> ast.Expression:
    try:
        return ast.parse(text.strip(), mode="eval")
    except SyntaxError as error:
        raise ValueError(f"`{text}` is not an expression: {error.msg}") from None


def tree_of(text: str) -> ast.Expression:
    """The checked syntax tree, which holds only numbers, names, the common operators and calls of our functions."""
    tree = ast.fix_missing_locations(_Simplified().visit(parsed(text)))
    for node in ast.walk(tree):
        if (
            not isinstance(node, _NODES)
            or (isinstance(node, ast.Constant) and not isinstance(node.value, int | float))
            or (isinstance(node, ast.Call) and getattr(node.func, "id", None) not in (*_FUNCTIONS, *_OPERATORS))
        ):
            raise ValueError(
                f"`{text}` may use only numbers, names, arithmetic, comparisons, `in` with a list or a range, "
                f"and, or, not, if-else, and the functions {', '.join(_FUNCTIONS)}"
            )
    return tree


def _names_of(tree: ast.AST) -> frozenset[str]:
    nodes = list(ast.walk(tree))
    functions = {node.func for node in nodes if isinstance(node, ast.Call)}
    return frozenset(node.id for node in nodes if isinstance(node, ast.Name) and node not in functions)


@cache
def _compiled(text: str) -> tuple[CodeType, frozenset[str]]:
    tree = tree_of(text)
    return compile(tree, "<spec>", "eval"), _names_of(tree)


def names_in(text: str) -> frozenset[str]:
    return _compiled(text)[1]


def check_names(field: str, expressions: Collection[str], known: Collection[str]) -> None:
    """Raises an error that names the field if an expression is invalid or uses a name that is not `known`."""
    for expression in expressions:
        try:
            unknown = names_in(expression).difference(known)
        except ValueError as error:
            raise ValueError(f"{field}: {error}") from None
        if unknown:
            raise ValueError(f"{field}: `{min(unknown)}` is unknown here: choose from {', '.join(sorted(known))}")


def computed_with(text: str) -> set[str]:
    """The names that the expression uses other than as a side of `==` or `!=`."""
    nodes = list(ast.walk(tree_of(text)))
    tests = (n for n in nodes if isinstance(n, ast.Compare) and all(isinstance(op, ast.Eq | ast.NotEq) for op in n.ops))
    sides = {side for test in tests for side in (test.left, *test.comparators)}
    return {node.id for node in nodes if isinstance(node, ast.Name) and node not in sides}


def evaluate(text: str, values: Mapping[str, float]) -> float:
    try:
        value = eval(_compiled(text)[0], _GLOBALS, values)
    except OverflowError:
        value = math.inf
    except (ArithmeticError, TypeError) as error:
        raise ValueError(f"the spec's expression `{text}` cannot be evaluated: {error}") from None
    if not abs(value) <= _LARGEST:  # terms that each square the one before would fill the memory
        raise TooLarge(f"the spec's expression `{text}` comes to more than the limit of {_LARGEST:.0e}")
    return value


def _is_test(node: ast.expr) -> bool:
    """Whether the node's value is always 0 or 1."""
    if isinstance(node, ast.BoolOp):
        return all(map(_is_test, node.values))
    return isinstance(node, ast.Compare) or (isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not))


def _joined(operator: ast.operator, tests: Sequence[ast.expr]) -> ast.expr:
    return reduce(lambda first, second: ast.BinOp(first, operator, second), tests)


class _ForArrays(ast.NodeTransformer):
    """Turns conditions and comparisons into operations on arrays. A condition on `scalars` alone still branches."""

    def __init__(self, scalars: frozenset[str]) -> None:
        self._scalars = scalars

    def _is_scalar(self, node: ast.expr) -> bool:
        names = _names_of(node)
        return bool(names) and names <= self._scalars

    def truth(self, node: ast.expr) -> ast.expr:
        """The expression for whether the node's value is true, in booleans."""
        match node:
            case ast.BoolOp(kind, operands):
                tests, arrays = list[ast.expr](), list[ast.expr]()
                for each in operands:
                    (tests if self._is_scalar(each) else arrays).append(self.truth(each))
                if arrays:
                    tests.append(_joined(ast.BitAnd() if isinstance(kind, ast.And) else ast.BitOr(), arrays))
                return ast.BoolOp(kind, tests) if len(tests) > 1 else tests[0]
            case ast.UnaryOp(ast.Not(), operand):
                is_scalar, test = self._is_scalar(operand), self.truth(operand)
                return ast.UnaryOp(ast.Not(), test) if is_scalar else _call("_not", test)
            case ast.Compare(left, operators, others):
                sides = zip(itertools.pairwise(map(self.visit, (left, *others))), operators, strict=True)
                return _joined(ast.BitAnd(), [ast.Compare(a, [operator], [b]) for (a, b), operator in sides])
        return ast.Compare(self.visit(node), [ast.NotEq()], [ast.Constant(0)])

    def visit(self, node: ast.AST) -> ast.expr:
        if isinstance(node, ast.expr) and _is_test(node):
            return _call("_number", self.truth(node))
        return super().visit(node)

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        return reduce(partial(_call, f"_{type(node.op).__name__}"), map(self.visit, node.values))

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        is_scalar = self._is_scalar(node.test)
        test, sides = self.truth(node.test), [self.visit(node.body), self.visit(node.orelse)]
        # A branch may be a constant, and Python's own numbers raise on a division by zero.
        return _call("_number", ast.IfExp(test, *sides)) if is_scalar else _call("_if", test, *sides)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        name = ast.unparse(node.func)
        return reduce(partial(_call, name), node.args) if name in ("min", "max") and node.args else node


@lru_cache(maxsize=4096)
def _compiled_for_arrays(text: str, scalars: frozenset[str], is_test: bool) -> CodeType:
    rewriter, body = _ForArrays(scalars), tree_of(text).body
    tree = ast.Expression(rewriter.truth(body) if is_test else rewriter.visit(body))
    return compile(ast.fix_missing_locations(tree), "<spec>", "eval")


class Columns(dict[str, Any]):
    """The names of expressions that are evaluated on arrays. A term is evaluated when it is first looked up.

    `scalars` names the values and terms that are single NumPy numbers. Evaluate inside `np.errstate(all="ignore")`.
    """

    def __init__(self, terms: Mapping[str, str], known: Mapping[str, Any], scalars: frozenset[str]) -> None:
        # With the functions in here, finding one raises no KeyError first.
        super().__init__(_ARRAY_GLOBALS if terms.keys().isdisjoint(_FUNCTIONS) else {})
        self.update(known)
        self._terms, self._scalars = terms, scalars

    def __missing__(self, name: str) -> Any:
        value = self[name] = self.number(self._terms[name])
        return value

    def number(self, text: str) -> Any:
        return eval(_compiled_for_arrays(text, self._scalars, False), _ARRAY_GLOBALS, self)

    def truth(self, text: str) -> Any:
        return eval(_compiled_for_arrays(text, self._scalars, True), _ARRAY_GLOBALS, self)


def evaluate_each(text: str, values: Mapping[str, Any]) -> Any:
    """Evaluates a validated expression on arrays. Both branches of a condition run, so division by zero is silent."""
    with np.errstate(all="ignore"):
        return eval(_compiled_for_arrays(text, frozenset(), False), _ARRAY_GLOBALS, values)
