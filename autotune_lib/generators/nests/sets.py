"""Turns expressions into isl's sets and functions, and those back into expressions.

Sizes, and the counters of the host's loops, are isl's parameters. A set's own dimensions are known by their places.
"""

from collections.abc import Iterable, Sequence
from functools import lru_cache, reduce
from typing import NamedTuple

import islpy as isl

from autotune_lib.generators.expressions import (
    CONSTANT,
    FLOATING,
    TYPES,
    Access,
    Apply,
    Expression,
    Linear,
    Name,
    Number,
    applied,
    linear,
    of_linear,
    whole,
)

DIM, PARAMETER = isl.dim_type.set, isl.dim_type.param
TRUE = Number("1")
CHOICES = ("?:", "&&", "||")
_TESTS = {"<": "lt_set", "<=": "le_set", ">": "gt_set", ">=": "ge_set", "==": "eq_set", "!=": "ne_set"}
_OPERATORS = {
    **{"and_": "&&", "and_then": "&&", "or_": "||", "or_else": "||", "cond": "?:", "select": "?:", "minus": "-"},
    **{"add": "+", "sub": "-", "mul": "*", "div": "/", "pdiv_q": "/", "fdiv_q": "floor_div", "pdiv_r": "%"},
    **{"zdiv_r": "%", "eq": "==", "le": "<=", "lt": "<", "ge": ">=", "gt": ">", "min": "min", "max": "max"},
}


class NotAffine(Exception):
    def __init__(self, part: Expression) -> None:
        self.part = part


class Range(NamedTuple):
    first: Expression
    last: Expression

    @property
    def count(self) -> Expression:  # type: ignore[override]
        return applied("max", 0, applied("+", applied("-", self.last, self.first), 1))

    def holds(self, name: str) -> Expression:
        return applied("&&", applied("<=", self.first, name), applied("<=", name, self.last))


def dims(count: int, letter: str = "x") -> str:
    return f"[{', '.join(f'{letter}{place}_' for place in range(count))}]"


@lru_cache(maxsize=4096)
def _of_form(form: tuple[tuple[str, int], ...], iterators: tuple[str, ...]) -> isl.PwAff:
    spelt = {name: f"x{place}_" for place, name in enumerate(iterators)} | {CONSTANT: "1"}
    parameters = ", ".join(name for name, _ in form if name not in spelt)
    total = " + ".join(f"{factor} * {spelt.get(name, name)}" for name, factor in form) or "0"
    return isl.PwAff(f"[{parameters}] -> {{ {dims(len(iterators))} -> [({total})] }}")


def function_of(value: Expression, iterators: Sequence[str] = ()) -> isl.PwAff:
    """Raises NotAffine. Any name that is no iterator becomes a parameter."""
    if (form := linear(value)) is not None:
        return _of_form(tuple(form.items()), tuple(iterators))
    if not isinstance(value, Apply) or value.type in FLOATING:
        raise NotAffine(value)
    if value.operator == "?:":
        test = set_of(value.operands[0], iterators)
        then, otherwise = (function_of(each, iterators) for each in value.operands[1:])
        return then.intersect_domain(test).union_add(otherwise.subtract_domain(test))
    if value.operator in (*_TESTS, "&&", "||", "!"):
        return set_of(value, iterators).indicator_function()
    match value.operator, [function_of(each, iterators) for each in value.operands]:
        case "cast", [only] if TYPES.index(value.type) >= TYPES.index("int"):
            return only
        case "-", [only]:
            return only.neg()
        case "abs", [only]:
            return only.max(only.neg())
        case (("+" | "-" | "min" | "max") as operator, [first, second]):
            return getattr(first, {"+": "add", "-": "sub"}.get(operator, operator))(second)
        case "*", [first, second] if first.is_cst() or second.is_cst():
            return first.mul(second)
        case operator, [first, second] if (number := _constant(value.operands[1])) is not None:
            if operator in ("<<", ">>") and 0 <= number < 31:
                return first.scale_val(2**number) if operator == "<<" else first.scale_down_val(2**number).floor()
            if operator in ("/", "%") and number > 0:
                return first.tdiv_q(second) if operator == "/" else first.tdiv_r(second)
            if operator in ("floor_div", "ceil_div"):
                return getattr(first.div(second), operator.removesuffix("_div"))()
    raise NotAffine(value)


def _constant(value: Expression) -> int | None:
    form = linear(value)
    return form.get(CONSTANT, 0) if form is not None and form.keys() <= {CONSTANT} else None


def set_of(test: Expression, iterators: Sequence[str] = ()) -> isl.Set:
    """The values of the iterators for which C takes `test` to be true. Raises NotAffine."""
    match test:
        case Apply("&&" | "||" as operator, operands):
            first, second = (set_of(each, iterators) for each in operands)
            return first & second if operator == "&&" else (first | second).coalesce()
        case Apply("!", (operand,)):
            return set_of(operand, iterators).complement()
        case Apply(operator, (left, right)) if operator in _TESTS:
            return getattr(function_of(left, iterators), _TESTS[operator])(function_of(right, iterators))
    return function_of(test, iterators).non_zero_set()


def branches(choice: Apply, points: isl.Set, iterators: Sequence[str]) -> list[isl.Set]:
    """The points at which C works out each operand after the first of one of the CHOICES. Raises NotAffine."""
    holds = set_of(choice.operands[0], iterators)
    return [points - holds] if choice.operator == "||" else [points & holds, points - holds]


def parameters_where(*tests: Expression) -> isl.Set:
    return set_of(applied("&&", TRUE, *tests)).params()


def map_of(values: Iterable[Expression], iterators: Sequence[str], domain: isl.Set) -> isl.Map:
    """From each point of the domain to the values that these expressions have there."""
    maps = (isl.Map.from_pw_aff(function_of(each, iterators)) for each in values)
    return reduce(isl.Map.flat_range_product, maps, isl.Map.from_domain(domain))


def cells_of(access: Access, iterators: Sequence[str], domain: isl.Set) -> isl.Map:
    return map_of(access.operands, iterators, domain)


def union(sets: Iterable[isl.Set]) -> isl.Set:
    return reduce(isl.Set.union, sets).coalesce()


def without(parameters: isl.Set, names: Iterable[str]) -> isl.Set:
    """The set for any values of these parameters."""
    for name in names:
        if (place := parameters.find_dim_by_name(PARAMETER, name)) >= 0:
            parameters = parameters.project_out(PARAMETER, place, 1)
    return parameters


def as_parameters(points: isl.Set, names: Sequence[str]) -> isl.Set:
    """The values of the parameters `names` that are one of the points."""
    own = [f"x{dim}_" for dim in range(len(names))]
    return (points & set_of(applied("&&", TRUE, *map(applied, ["=="] * len(names), own, names)), own)).params()


def from_isl(node: isl.AstExpr) -> Expression:
    if node.get_type() == isl.ast_expr_type.id:
        return Name(node.get_id().get_name())
    if node.get_type() == isl.ast_expr_type.int:
        return whole(node.get_val().to_python())
    operands = (from_isl(node.get_op_arg(place)) for place in range(node.get_op_n_arg()))
    return applied(_OPERATORS[node.get_op_type().name], *operands)


def builder_in(context: isl.Set, space: isl.Space) -> isl.AstBuild:
    return isl.AstBuild.from_context(context.align_params(space))


def test_for(wanted: isl.Set, context: isl.Set) -> Expression:
    """An expression that tells, for parameters in the context, whether they are in `wanted`."""
    context = context.align_params(wanted.space)
    wanted = wanted.align_params(context.space).compute_divs().coalesce().gist(context)
    return from_isl(isl.AstBuild.from_context(context).expr_from_set(wanted))


def value_of(function: isl.PwAff, context: isl.Set) -> Expression:
    """An expression for a function of the parameters, which holds in the context wherever that is defined."""
    context = context.align_params(function.space) & function.domain().params()
    function = function.align_params(context.space).gist_params(context).coalesce()
    return from_isl(isl.AstBuild.from_context(context).expr_from_pw_aff(function))


def _form_of(constraint: isl.Constraint) -> Linear:
    factors = constraint.get_coefficients_by_name(PARAMETER).items()
    return {CONSTANT if name == 1 else name: factor.to_python() for name, factor in factors if not factor.is_zero()}


def along(points: isl.Set, dim: int) -> isl.Set:
    """The values that one dimension takes."""
    return points.project_out(DIM, dim + 1, points.dim(DIM) - dim - 1).project_out(DIM, 0, dim)


def range_of(points: isl.Set, dim: int = 0) -> Range:
    """Bounds on one dimension that are defined for all parameters. They may be wider than the set."""
    firsts, lasts = list[Expression](), list[Expression]()
    for convex in along(points, dim).remove_divs().coalesce().get_basic_sets():
        lower, upper = list[Expression](), list[Expression]()
        for constraint in convex.remove_redundancies().get_constraints():
            if factor := constraint.get_coefficient_val(DIM, 0).to_python():
                rest = of_linear({name: -each if factor > 0 else each for name, each in _form_of(constraint).items()})
                if factor > 0 or constraint.is_equality():
                    lower.append(applied("ceil_div", rest, abs(factor)))
                if factor < 0 or constraint.is_equality():
                    upper.append(applied("floor_div", rest, abs(factor)))
        firsts.append(_extreme("max", lower))
        lasts.append(_extreme("min", upper))
    return Range(_extreme("min", firsts), _extreme("max", lasts)) if firsts else Range(whole(0), whole(-1))


def _extreme(function: str, values: Sequence[Expression]) -> Expression:
    """Their minimum or maximum, without those that differ from a better one by a constant."""
    sign = 1 if function == "max" else -1

    def is_beaten(value: Expression) -> bool:
        return any(sign * (_constant(Apply("-", (other, value))) or 0) > 0 for other in values)

    return applied(function, *(each for each in values if not is_beaten(each)))
