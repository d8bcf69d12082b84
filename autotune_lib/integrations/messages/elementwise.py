"""torch's elementwise functions as terms. Each takes torch's arguments, with terms in place of tensors and numbers."""

import math
from collections.abc import Callable
from typing import Any

from autotune_lib.generators.messages.terms import Term
from autotune_lib.integrations.messages.values import Leaf, Unfit

_SELU_SCALE, _SELU_ALPHA = "1.0507009873554805", "1.6732632423543772"


def _scaled(term: Term, factor: Term | None) -> Term:
    return term if factor is None else ("*", term, factor)


def _div(a: Term, b: Term, rounding_mode: Any = None) -> Term:
    if rounding_mode is not None:
        raise Unfit
    return ("/", a, b)


def _pow(x: Term, exponent: Term) -> Term:
    power = exponent.operand if isinstance(exponent, Leaf) else None
    if not isinstance(power, float) or not power:
        raise Unfit
    known = {1.0: x, 2.0: ("*", x, x), 0.5: ("sqrt", x), -1.0: ("/", "1.0", x)}
    return known.get(power, ("pow", x, exponent))


def _clamp(x: Term, min: Term | None = None, max: Term | None = None) -> Term:
    bounds = [each.operand if isinstance(each, Leaf) else each for each in (min, max) if each is not None]
    if not all(isinstance(each, float) and not math.isnan(each) for each in bounds):
        raise Unfit
    x = x if min is None else ("?:", ("<", x, min), min, x)
    return x if max is None else ("?:", (">", x, max), max, x)


def _hardtanh(x: Term, min_val: Term = "-1.0", max_val: Term = "1.0", inplace: bool = False) -> Term:
    return ("?:", ("<=", x, min_val), min_val, ("?:", ("<=", max_val, x), max_val, x))


def _extreme(test: str) -> Callable[[Term, Term], Term]:
    """Equal operands share the gradient, and a NaN stays."""
    return lambda a, b: ("?:", (test, a, b), a, ("?:", (test, b, a), b, ("+", ("*", a, "0.5"), ("*", b, "0.5"))))


def _elu(x: Term, alpha: Term = "1.0", inplace: bool = False) -> Term:
    return ("?:", (">", x, "0.0"), x, ("*", alpha, ("expm1", ("?:", (">", x, "0.0"), "0.0", x))))


def _gelu(x: Term, approximate: str = "none") -> Term:
    cubic = ("*", repr(math.sqrt(2 / math.pi)), ("+", x, ("*", "0.044715", ("*", x, ("*", x, x)))))
    curve = ("tanh", cubic) if approximate == "tanh" else ("erf", ("*", x, repr(math.sqrt(0.5))))
    return ("*", ("*", x, "0.5"), ("+", "1.0", curve))


def _softplus(x: Term, beta: Term = "1.0", threshold: Term = "20.0") -> Term:
    return ("?:", (">", scaled := ("*", x, beta), threshold), x, ("/", ("softplus", scaled), beta))


def _plain(name: str) -> Callable[[Term], Term]:
    return lambda x: (name, x)


RULES: dict[str, Callable[..., Term]] = {
    **{
        name: _plain(name)
        for name in ("neg", "exp", "expm1", "log", "log1p", "sqrt", "sin", "cos", "tanh", "erf", "sigmoid")
    },
    "add": lambda a, b, alpha=None: ("+", a, _scaled(b, alpha)),
    "sub": lambda a, b, alpha=None: ("-", a, _scaled(b, alpha)),
    "rsub": lambda a, b: ("-", b, a),
    "mul": lambda a, b: ("*", a, b),
    "div": _div,
    "rdiv": lambda a, b: ("/", b, a),
    "pow": _pow,
    "abs": _plain("fabs"),
    "square": lambda x: ("*", x, x),
    "rsqrt": lambda x: ("/", "1.0", ("sqrt", x)),
    "reciprocal": lambda x: ("/", "1.0", x),
    "clamp": _clamp,
    "clamp_min": lambda x, min: _clamp(x, min),
    "clamp_max": lambda x, max: _clamp(x, None, max),
    "hardtanh": _hardtanh,
    "relu6": lambda x, inplace=False: _hardtanh(x, "0.0", "6.0"),
    "maximum": _extreme(">"),
    "minimum": _extreme("<"),
    "relu": lambda x, inplace=False: ("?:", ("<=", x, "0.0"), "0.0", x),
    "leaky_relu": lambda x, negative_slope="0.01", inplace=False: ("?:", (">", x, "0.0"), x, ("*", x, negative_slope)),
    "elu": _elu,
    "selu": lambda x, inplace=False: ("*", _SELU_SCALE, _elu(x, _SELU_ALPHA)),
    "silu": lambda x, inplace=False: ("*", x, ("sigmoid", x)),
    "gelu": _gelu,
    "softplus": _softplus,
    "mish": lambda x, inplace=False: ("*", x, ("tanh", ("softplus", x))),
    "where": lambda test, a, b: ("?:", (">", test, "0.0"), a, b),
    "where_method": lambda a, condition, other: ("?:", (">", condition, "0.0"), a, other),
    "masked_fill": lambda x, test, value: ("?:", (">", test, "0.0"), value, x),
}
_OTHER_NAMES = {
    "radd": "add",
    "rmul": "mul",
    "truediv": "div",
    "true_divide": "div",
    "rtruediv": "rdiv",
    "clip": "clamp",
}
RULES |= {name: RULES[usual] for name, usual in _OTHER_NAMES.items()}
