"""A spec's expression for many configurations at once, with NumPy arrays in the place of numbers."""

import ast
import itertools
from collections.abc import Mapping
from functools import cache, reduce
from types import CodeType
from typing import Any

import numpy as np

from autotune_lib.specs.expressions import call_of, tree_of

_GLOBALS = {
    "__builtins__": {},
    "min": lambda *items: reduce(np.minimum, items),
    "max": lambda *items: reduce(np.maximum, items),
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
    "_And": lambda *items: reduce(lambda first, second: np.where(first, second, first), items),
    "_Or": lambda *items: reduce(lambda first, second: np.where(first, first, second), items),
    "_number": np.float64,  # NumPy's booleans do not add up as Python's do
}


class _WithoutBranches(ast.NodeTransformer):
    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        return call_of(f"_{type(node.op).__name__}", *map(self.visit, node.values))

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        return call_of("_if", *map(self.visit, (node.test, node.body, node.orelse)))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        if isinstance(node.op, ast.Not):
            return self.visit_Compare(ast.Compare(node.operand, [ast.Eq()], [ast.Constant(0)]))
        return ast.UnaryOp(node.op, self.visit(node.operand))

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        sides = itertools.pairwise(map(self.visit, (node.left, *node.comparators)))
        tests = [call_of("_number", ast.Compare(a, [op], [b])) for (a, b), op in zip(sides, node.ops, strict=True)]
        return tests[0] if len(tests) == 1 else call_of("_And", *tests)


@cache
def _compiled(text: str) -> CodeType:
    tree = _WithoutBranches().visit(tree_of(text))
    return compile(ast.fix_missing_locations(tree), "<spec>", "eval")


def evaluate_each(text: str, values: Mapping[str, Any]) -> Any:
    """`text` is from a validated spec. Both sides of a condition are worked out, so one may divide by zero."""
    with np.errstate(all="ignore"):
        return eval(_compiled(text), _GLOBALS, values)
