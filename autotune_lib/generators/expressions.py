"""Expressions with C's types and meaning, and their text in CUDA C++ and in a spec."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import reduce

from autotune_lib.matrix.dtypes import item_bytes

# In the order in which C converts two operands to the later one's type.
DTYPES = {"bool": "bool", "signed char": "int8", "unsigned char": "uint8", "short": "int16", "unsigned short": "uint16"}
DTYPES |= {"int": "int32", "unsigned": "uint32", "long long": "int64", "unsigned long long": "uint64"}
DTYPES |= {"float": "float32", "double": "float64"}
TYPES, BYTES = tuple(DTYPES), {kind: item_bytes(dtype) for kind, dtype in DTYPES.items()}
FLOATING = ("float", "double")
COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
CONSTANT = ""  # the key of a linear form's constant
Linear = dict[str, int]
_LEVELS = ("?:", "||", "&&", "|", "^", "&", "== !=", "< <= > >=", "<< >>", "+ -", "* / %")
_PRECEDENCE = {operator: level for level, operators in enumerate(_LEVELS) for operator in operators.split()}
_UNARY = len(_LEVELS)
_IN_C = {"min": "least", "max": "most"}  # as cuda/nests/numbers.cuh has them
_IN_SPECS = {"&&": "and", "||": "or", "/": "//", "floor_div": "//"}


@dataclass(frozen=True)
class Number:
    text: str
    type: str = "int"


@dataclass(frozen=True)
class Name:
    name: str
    type: str = "int"


@dataclass(frozen=True)
class Access:
    """An element of an array. A variable that is assigned is an array with no indices."""

    array: str
    operands: tuple["Expression", ...]
    type: str


@dataclass(frozen=True)
class Apply:
    """One of C's operators, `?:`, `cast`, or a function."""

    operator: str
    operands: tuple["Expression", ...]
    type: str = "int"


Expression = Number | Name | Access | Apply


def common_type(*operands: Expression) -> str:
    return max("int", *(each.type for each in operands), key=TYPES.index)


def whole(value: "Expression | int | str") -> Expression:
    return Number(str(value)) if isinstance(value, int) else Name(value) if isinstance(value, str) else value


def applied(operator: str, *given: Expression | int | str) -> Expression:
    """Applies an operator to whole numbers and names. A linear result is simplified."""
    operands = tuple(map(whole, given))
    if operator in ("min", "max", "&&", "||"):
        return reduce(lambda first, second: Apply(operator, (first, second)), dict.fromkeys(operands))
    if operator == "*" and (others := [each for each in operands if each != Number("1")]) != list(operands):
        return others[0] if others else operands[0]
    if operator in ("floor_div", "ceil_div") and operands[1] == Number("1"):
        return operands[0]
    if operator in ("+", "-") and operands[1:] == (Number("0"),):
        return operands[0]
    form = linear(found := Apply(operator, operands))
    return found if form is None else of_linear(form)


def product(factors: "list[Expression] | Iterator[Expression]") -> Expression:
    return reduce(lambda first, second: applied("*", first, second), factors, whole(1))


def cast(value: Expression, to: str) -> Expression:
    return value if value.type == to else Apply("cast", (value,), to)


def parts_of(value: Expression) -> Iterator[Expression]:
    yield value
    for each in getattr(value, "operands", ()):
        yield from parts_of(each)


def names_in(*values: Expression) -> set[str]:
    return {each.name for value in values for each in parts_of(value) if isinstance(each, Name)}


def rewritten(value: Expression, rule: Callable[[Expression], Expression | None]) -> Expression:
    """Replaces each outermost part for which `rule` gives an expression."""
    if (found := rule(value)) is not None:
        return found
    if isinstance(value, Number | Name):
        return value
    return replace(value, operands=tuple(rewritten(each, rule) for each in value.operands))


def substituted(value: Expression, values: Mapping[str, Expression]) -> Expression:
    def rule(part: Expression) -> Expression | None:
        return cast(values[part.name], part.type) if isinstance(part, Name) and part.name in values else None

    return rewritten(value, rule)


def linear(value: Expression) -> Linear | None:
    """The factor of each name, and of CONSTANT, or None if the value is no such sum of whole numbers."""
    if value.type in FLOATING or isinstance(value, Access):
        return None
    if isinstance(value, Name):
        return {value.name: 1}
    if isinstance(value, Number):
        return {CONSTANT: int(value.text)} if int(value.text) else {}
    forms = [form for each in value.operands if (form := linear(each)) is not None]
    total = Counter[str]()
    match value.operator, forms if len(forms) == len(value.operands) else None:
        case "cast", [form] if TYPES.index(value.type) >= TYPES.index("int"):
            return form
        case "-", [form]:
            total.subtract(form)
        case (("+" | "-") as operator, [first, second]):
            total.update(first)
            (total.update if operator == "+" else total.subtract)(second)
        case "*", [first, second] if first.keys() <= {CONSTANT} or second.keys() <= {CONSTANT}:
            first, second = (first, second) if first.keys() <= {CONSTANT} else (second, first)
            total.update({name: factor * first.get(CONSTANT, 0) for name, factor in second.items()})
        case _:
            return None
    return {name: factor for name, factor in total.items() if factor}


def of_linear(form: Mapping[str, int]) -> Expression:
    total: Expression | None = None
    for name, factor in sorted(form.items(), key=lambda item: (item[1] < 0, item[0] == CONSTANT)):
        size = whole(abs(factor))
        term = size if name == CONSTANT else Name(name) if abs(factor) == 1 else Apply("*", (size, Name(name)))
        if total is None:
            total = term if factor > 0 else whole(factor) if name == CONSTANT else Apply("-", (term,))
        else:
            total = Apply("+" if factor > 0 else "-", (total, term))
    return total or whole(0)


def in_c(value: Expression, real: str = "", element: Callable[[Access], str] = str, level: int = 0) -> str:
    """The type `real` is written as `value_t`, and `element` spells an access. `level` is the context's precedence."""

    def text(part: Expression, least: int = 0) -> str:
        return in_c(part, real, element, least)

    match value:
        case Name(name):
            return name
        case Number(digits, kind):
            spelt = f"({digits})" if digits[0] == "-" and level else digits
            return spelt if kind != real and kind in ("int", *FLOATING) else f"{type_in_c(kind, real)}({digits})"
        case Access():
            return element(value)
        case Apply("cast", (operand,), kind):
            return f"{type_in_c(kind, real)}({text(operand)})"
        case Apply("?:", (test, then, otherwise)):
            own, spelt = 0, f"{text(test, 1)} ? {text(then, 1)} : {text(otherwise)}"
        case Apply("-" | "!" | "~" as operator, (operand,)):
            own, spelt = _UNARY, f"{operator}{text(operand, _UNARY + 1)}"
        case Apply(operator, (left, right)) if operator in _PRECEDENCE:
            own = _PRECEDENCE[operator]
            spelt = f"{text(left, own + (operator == '||') * 2 * (getattr(left, 'operator', '') == '&&'))} {operator} "
            spelt += text(right, own + 1 + (operator == "||"))
        case Apply(function, operands):
            return f"{_IN_C.get(function, function)}({', '.join(map(text, operands))})"
    return f"({spelt})" if own < level else spelt


def type_in_c(kind: str, real: str) -> str:
    """One word, so that it can be written as a function."""
    short = {"signed char": "int8", "unsigned char": "uint8", "unsigned short": "uint16", "long long": "int64"}
    return "value_t" if kind == real else (short | {"unsigned long long": "uint64"}).get(kind, kind)


def in_spec(value: Expression, names: Mapping[str, str], level: int = 0) -> str:
    """For whole numbers whose quotients are exact or not negative. `names` are those that the spec spells otherwise."""

    def text(part: Expression, least: int = 0) -> str:
        return in_spec(part, names, least)

    match value:
        case Name(name):
            return names.get(name, name)
        case Number(digits):
            return f"({digits})" if digits[0] == "-" and level else digits
        case Apply("cast", (operand,)):
            return text(operand, level)
        case Apply("min" | "max" as function, operands):
            return f"{function}({', '.join(map(text, operands))})"
        case Apply("ceil_div", (left, right)):
            return f"ceil({text(left, _UNARY - 1)} / {text(right, _UNARY)})"
        case Apply("?:", (test, then, otherwise)):
            own, spelt = 0, f"{text(then, 1)} if {text(test, 1)} else {text(otherwise)}"
        case Apply("-", (operand,)):
            own, spelt = _UNARY, f"-{text(operand, _UNARY + 1)}"
        case Apply(operator, (left, right)):
            own = _PRECEDENCE.get(operator, _UNARY - 1)
            spelt = f"{text(left, own)} {_IN_SPECS.get(operator, operator)} {text(right, own + 1)}"
        case _:
            raise ValueError(f"{value} has no form in a spec")
    return f"({spelt})" if own < level else spelt


def braced(opening: str, lines: Iterable[str], closing: str = "}") -> list[str]:
    return [f"{opening} {{".lstrip(), *(line if line.startswith("#") else f"    {line}" for line in lines), closing]
