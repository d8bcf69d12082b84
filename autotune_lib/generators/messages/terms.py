"""A message as a tree, and its derivatives.

A term is an operand's number, a constant's text, or a tuple of an operation and terms. Trees are built in every call of
a layer, and tuples are quick to build and to hash. A constant is no float, since 1.0 would equal operand 1.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any

Term = Any
ROUNDINGS = {"float16": "as_half", "bfloat16": "as_bfloat", "float32": "as_float", "float64": "as_double"}


def leaves_of(term: Term) -> Iterator[Any]:
    if type(term) is tuple:
        for each in term[1:]:
            yield from leaves_of(each)
    elif type(term) is not str:
        yield term


@lru_cache(maxsize=1024)
def used_by(terms: tuple[Term, ...]) -> list[int]:
    return sorted({each for term in terms for each in leaves_of(term)})


def with_leaves(term: Term, replaced: Callable[[Any], Term]) -> Term:
    if type(term) is tuple:
        return (term[0], *[with_leaves(each, replaced) for each in term[1:]])
    return term if type(term) is str else replaced(term)


def has_ties(term: Term) -> bool:
    return type(term) is tuple and (term[0] == "==" or any(map(has_ties, term[1:])))


def _sign(x: Term) -> Term:
    return ("?:", (">", x, "0.0"), "1.0", ("?:", ("<", x, "0.0"), "-1.0", "0.0"))


# From the result's gradient g, the result y and the operands to each operand's gradient, or None if it has none.
_RULES: dict[str, Callable[..., Sequence[Term]]] = {
    "+": lambda g, y, a, b: (g, g),
    "-": lambda g, y, a, b: (g, ("neg", g)),
    "*": lambda g, y, a, b: (("*", g, b), ("*", g, a)),
    "/": lambda g, y, a, b: (("/", g, b), ("neg", ("*", g, ("/", y, b)))),
    "?:": lambda g, y, test, a, b: (None, ("?:", test, g, "0.0"), ("?:", test, "0.0", g)),
    "pow": lambda g, y, x, power: (("*", g, ("*", power, ("pow", x, ("-", power, "1.0")))), None),
    "neg": lambda g, y, x: [("neg", g)],
    "fabs": lambda g, y, x: [("*", g, _sign(x))],
    "exp": lambda g, y, x: [("*", g, y)],
    "expm1": lambda g, y, x: [("*", g, ("exp", x))],
    "log": lambda g, y, x: [("/", g, x)],
    "log1p": lambda g, y, x: [("/", g, ("+", x, "1.0"))],
    "sqrt": lambda g, y, x: [("/", g, ("*", "2.0", y))],
    "sin": lambda g, y, x: [("*", g, ("cos", x))],
    "cos": lambda g, y, x: [("neg", ("*", g, ("sin", x)))],
    "tanh": lambda g, y, x: [("*", g, ("-", "1.0", ("*", y, y)))],
    "erf": lambda g, y, x: [("*", g, ("*", repr(2 / math.sqrt(math.pi)), ("exp", ("neg", ("*", x, x)))))],
    "sigmoid": lambda g, y, x: [("*", g, ("*", y, ("-", "1.0", y)))],
    "softplus": lambda g, y, x: [("*", g, ("sigmoid", x))],
    **{name: lambda g, y, x: [g] for name in ROUNDINGS.values()},
}


def _pull_back(term: Term, gradient: Term, found: dict[int, Term]) -> None:
    if type(term) is int:
        found[term] = ("+", found[term], gradient) if term in found else gradient
    elif type(term) is tuple:
        for operand, own in zip(term[1:], _RULES[term[0]](gradient, term, *term[1:]), strict=True):
            if own is not None:
                _pull_back(operand, own, found)


@lru_cache(maxsize=1024)
def gradients_of(terms: tuple[Term, ...], seeds: tuple[Term | None, ...]) -> dict[int, Term]:
    """The gradient of each operand that has one, given that of each term. None stands for a term without any."""
    found: dict[int, Term] = {}
    for term, seed in zip(terms, seeds, strict=True):
        if seed is not None:
            _pull_back(term, seed, found)
    return found
