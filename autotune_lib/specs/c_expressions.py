"""Translates a spec's expression into C on doubles, with Python's meaning. The result calls only `FUNCTIONS`."""

import ast
from collections.abc import Mapping
from functools import reduce

from autotune_lib.specs.expressions import tree_of

FUNCTIONS = """#ifndef AUTOTUNE_FUNCTIONS
#define AUTOTUNE_FUNCTIONS
static inline int autotune_Eq(double a, double b) { return a <= b && a >= b; }
static inline double autotune_floor(double a) {
    const double cut = a > -9e18 && a < 9e18 ? (double)(long long)a : a;
    return cut > a ? cut - 1 : cut;
}
static inline double autotune_ceil(double a) { return -autotune_floor(-a); }
static inline double autotune_abs(double a) { return a < 0 ? -a : a; }
static inline double autotune_min(double a, double b) { return b < a ? b : a; }
static inline double autotune_max(double a, double b) { return b > a ? b : a; }
static inline double autotune_Div(double a, double b, int* fails) { return autotune_Eq(b, 0) ? *fails = 1 : a / b; }
static inline double autotune_FloorDiv(double a, double b, int* fails) {
    return autotune_floor(autotune_Div(a, b, fails));
}
static inline double autotune_Mod(double a, double b, int* fails) { return a - b * autotune_FloorDiv(a, b, fails); }
static inline double autotune_Pow(double a, double b, int* fails) {
    double power = 1;
    if (!autotune_Eq(b, autotune_floor(b)) || autotune_abs(b) > 1024) return *fails = 1;
    for (int done = 0; done < autotune_abs(b); done++) power *= a;
    return b < 0 ? autotune_Div(1, power, fails) : power;
}
#endif
"""
_SIGNS: dict[type, str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
}
_BITWISE = {"_BitAnd": "&", "_BitOr": "|", "_BitXor": "^"}


def condition_in_c(text: str, variables: Mapping[str, str]) -> str:
    """`variables` maps names to C. The condition sets `int fails` if it has no value, as after a division by zero."""

    def truth(node: ast.expr) -> str:
        match node:
            case ast.BoolOp(kind, members):
                return f"({(' && ' if isinstance(kind, ast.And) else ' || ').join(map(truth, members))})"
            case ast.UnaryOp(ast.Not(), inner):
                return f"!{truth(inner)}"
            case ast.Compare(first, kinds, others):
                sides = list(map(number, (first, *others)))
                return f"({' && '.join(map(compared, kinds, sides, sides[1:]))})"
        return f"!autotune_Eq({number(node)}, 0)"

    def compared(kind: ast.cmpop, left: str, right: str) -> str:
        if type(kind) in _SIGNS:
            return f"{left} {_SIGNS[type(kind)]} {right}"
        return f"{'!' * isinstance(kind, ast.NotEq)}autotune_Eq({left}, {right})"

    def number(node: ast.expr) -> str:
        match node:
            case ast.Constant(int(value) | float(value)):
                return repr(float(value))
            case ast.Name(name) if name in variables:
                return f"(double){variables[name]}"
            case ast.UnaryOp(ast.USub(), inner):
                return f"(-{number(inner)})"
            case ast.BinOp(left, kind, right) if type(kind) in _SIGNS:
                return f"({number(left)} {_SIGNS[type(kind)]} {number(right)})"
            case ast.BinOp(left, kind, right):
                return f"autotune_{type(kind).__name__}({number(left)}, {number(right)}, &fails)"
            case ast.IfExp(test, then, otherwise):
                return f"({truth(test)} ? {number(then)} : {number(otherwise)})"
            case ast.BoolOp(kind, [first, *others]):
                rest = others[0] if len(others) == 1 else ast.BoolOp(kind, others)
                return number(
                    ast.IfExp(first, rest, first) if isinstance(kind, ast.And) else ast.IfExp(first, first, rest)
                )
            case ast.Compare() | ast.UnaryOp():
                return f"({truth(node)} ? 1.0 : 0.0)"
            case ast.Call(ast.Name(name), arguments) if arguments:
                return called(name, *map(number, arguments))
        raise ValueError(f"`{ast.unparse(node)}` cannot be written into a header")

    def called(name: str, first: str, *others: str) -> str:
        if name in ("min", "max"):
            return reduce(lambda left, right: f"autotune_{name}({left}, {right})", others, first)
        if not others:
            return f"autotune_{name}({first})"
        if name in _BITWISE:
            return f"(double)((long long){first} {_BITWISE[name]} (long long){others[0]})"
        power = f"autotune_Pow({first if name == '_Pow' else 2}, {others[0]}, &fails)"
        return {"_Pow": power, "_LShift": f"({first} * {power})"}.get(
            name, f"autotune_FloorDiv({first}, {power}, &fails)"
        )

    return truth(tree_of(text).body)
