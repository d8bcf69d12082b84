"""The arithmetic in a spec: Python's syntax, limited to numbers, names and a few functions."""

import ast
import math
from collections.abc import Mapping
from functools import cache
from types import CodeType

_FUNCTIONS = {"min": min, "max": max, "ceil": math.ceil, "floor": math.floor}
_GLOBALS = {"__builtins__": {}, **_FUNCTIONS}
_NODES = (
    *(ast.Expression, ast.Constant, ast.Name, ast.Load, ast.Call, ast.IfExp, ast.Compare, ast.BoolOp, ast.And, ast.Or),
    *(ast.UnaryOp, ast.Not, ast.USub, ast.BinOp, ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod),
    *(ast.Eq, ast.NotEq, ast.Lt, ast.LtE, ast.Gt, ast.GtE),
)
_LARGEST = 1e38


class TooLarge(ValueError):
    """An expression's value is past the limit."""


@cache
def _parse(text: str) -> tuple[CodeType, frozenset[str]]:
    try:
        tree = ast.parse(text.strip(), mode="eval")
    except SyntaxError as error:
        raise ValueError(f"`{text}` is not an expression: {error.msg}") from None
    for node in ast.walk(tree):
        if (
            not isinstance(node, _NODES)
            or (isinstance(node, ast.Constant) and not isinstance(node.value, int | float))
            or (isinstance(node, ast.Call) and getattr(node.func, "id", None) not in _FUNCTIONS)
        ):
            raise ValueError(
                f"`{text}` may use only numbers, names, + - * / // %, comparisons, and, or, not, if-else, "
                f"and the functions {', '.join(_FUNCTIONS)}"
            )
    names = frozenset(node.id for node in ast.walk(tree) if isinstance(node, ast.Name)) - _FUNCTIONS.keys()
    return compile(tree, "<spec>", "eval"), names


def names_in(text: str) -> frozenset[str]:
    return _parse(text)[1]


def evaluate(text: str, values: Mapping[str, float]) -> float:
    try:
        value = eval(_parse(text)[0], _GLOBALS, values)
    except (ArithmeticError, TypeError) as error:
        raise ValueError(f"the spec's expression `{text}` cannot be evaluated: {error}") from None
    if not abs(value) <= _LARGEST:  # or terms that each square the last would never end
        raise TooLarge(f"the spec's expression `{text}` comes to more than the limit of {_LARGEST:.0e}")
    return value
