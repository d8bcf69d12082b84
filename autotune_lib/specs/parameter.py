"""A tunable parameter: its values, as a list or as text such as `range(32, 1025, 32)`, and its default."""

import ast
import bisect
import math
import re
from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from autotune_lib.specs.documents import Expression, Strict
from autotune_lib.specs.expressions import Value, check_names, evaluate, number_of, parsed

MAX_VALUES = 10_000
_EXPONENT_FORM = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+")  # YAML 1.1 takes 1e-3 for text
_ONE_LINE = re.compile(r"(?!.*(//|/\*|\\$))[^\x00-\x1f]{1,500}")  # a text value must fit in a one-line #define


def _items(node: ast.expr) -> list[Value]:
    """Python's notation for a list, read without running it."""
    found: Any
    match node:
        case ast.List(members) | ast.Tuple(members):
            found = [_item(each, {}) for each in members]
        case ast.Call(ast.Name("list"), [inner], []):
            found = _items(inner)
        case ast.Call(ast.Name("range"), limits, []):
            found = range(*(_item(each, {}) for each in limits))[: MAX_VALUES + 1]  # type: ignore[arg-type]
        case ast.BinOp(left, ast.Add(), right):
            found = _items(left) + _items(right)
        case ast.ListComp(member, [ast.comprehension(ast.Name(name), source, conditions)]):
            bindings = ({name: number_of(each)} for each in _items(source))
            found = [_item(member, known) for known in bindings if all(_item(each, known) for each in conditions)]
        case _:
            raise ValueError(f"`{ast.unparse(node)}` is not a list, a range, a sum of those or a simple comprehension")
    if len(found) > MAX_VALUES:
        raise ValueError(f"there are more than the limit of {MAX_VALUES:,} values")
    return list(found)


def _item(node: ast.expr, known: Mapping[str, float]) -> Value:
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        return node.value
    known, text = {"true": True, "false": False, **known}, ast.unparse(node)
    check_names("a value", [text], known)
    return evaluate(text, known)


def values_in(given: Any) -> list[Value]:
    try:
        return _items(parsed(given).body) if isinstance(given, str) else given
    except (TypeError, RecursionError) as error:
        raise ValueError(f"`{given[:100]}` is not a list of values: {error}") from None


def _checked(value: Any) -> Value:
    if isinstance(value, str) and _EXPONENT_FORM.fullmatch(value):
        value = float(value)
    if isinstance(value, str) and not _ONE_LINE.fullmatch(value):
        raise ValueError("text becomes a macro, so it must be one line with no comment")
    if not isinstance(value, Value):
        raise ValueError("it must be a number, text, true or false")
    if not isinstance(value, str) and not (abs(value) <= 2**52 if isinstance(value, int) else math.isfinite(value)):
        raise ValueError(f"{value} is past the limit of 2**52 for a whole number, or is not finite")
    return value


class Parameter(Strict):
    values: Annotated[
        list[Annotated[Any, BeforeValidator(_checked)]],
        BeforeValidator(values_in),
        Field(min_length=1, max_length=MAX_VALUES),
    ]
    default: Expression | None = None  # without one, the first value
    kind: Literal["numeric", "nominal"] | None = None
    when: Expression | None = None
    acts_as: Expression | None = None

    @model_validator(mode="before")
    @classmethod
    def _just_values(cls, given: Any) -> Any:
        return {"values": given} if isinstance(given, list | str) else given

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len(self.by_number) < len(self.values):
            raise ValueError("a value is listed twice")
        if (default := self.default) is None:
            return self
        is_missing_number = default.lstrip("-").isdigit() and int(default) not in self.values
        if all(str(each) != default for each in self.values) if self.has_text else is_missing_number:
            raise ValueError(f"the default, {default}, is not among the values")
        return self

    @cached_property
    def by_number(self) -> dict[float, Value]:
        """The parameter's values in order, keyed by the numbers that stand for them in expressions and tables."""
        return {number_of(value): value for value in self.values}

    @cached_property
    def rising(self) -> list[float]:
        """The keys of `by_number`, sorted."""
        return sorted(self.by_number)

    def nearest(self, number: float) -> Value:
        """The listed value that is nearest to the number. Of two that are as near, it is the smaller."""
        above = min(bisect.bisect_left(rising := self.rising, number), len(rising) - 1)
        return self.by_number[rising[above - (above > 0 and number - rising[above - 1] <= rising[above] - number)]]

    @cached_property
    def has_text(self) -> bool:
        return any(isinstance(value, str) for value in self.values)

    @property
    def is_nominal(self) -> bool:
        return self.kind == "nominal" if self.kind else self.has_text or set(self.values) <= {0, 1}

    @cached_property
    def target(self) -> str:
        """The default as an expression. The listed value that is nearest to its result is taken."""
        if self.default is not None and not self.has_text:
            return self.default
        return repr(number_of(next((each for each in self.values if str(each) == self.default), self.values[0])))

    def lists(self, value: Any) -> bool:
        return isinstance(value, Value) and type(self.by_number.get(number_of(value))) is type(value)
