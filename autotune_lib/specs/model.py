"""The fields of a spec file. docs/specs.md explains them."""

import math
from collections.abc import Collection
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, StrictInt, model_validator

from autotune_lib.matrix.dtypes import Dtype
from autotune_lib.matrix.formats import FORMATS
from autotune_lib.specs.documents import Strict
from autotune_lib.specs.expressions import names_in
from autotune_lib.specs.facts import ARGUMENT_FACTS, FACT_NAMES

MAX_CONFIGURATIONS = 100_000


def _as_text(value: Any) -> Any:
    return str(value) if isinstance(value, int | float) else value


Expression = Annotated[str, BeforeValidator(_as_text), Field(max_length=500)]
Name = Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9_]*$")]


class Parameter(Strict):
    values: Annotated[list[StrictInt], Field(min_length=1)]
    default: Expression
    kind: Literal["numeric", "nominal"] = "numeric"
    when: Expression | None = None
    acts_as: Expression | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len(set(self.values)) < len(self.values):
            raise ValueError("a value is listed twice")
        if self.default.lstrip("-").isdigit() and int(self.default) not in self.values:
            raise ValueError(f"the default, {self.default}, is not among the values")
        return self


class FormatUse(Strict):
    name: str
    settings: dict[Name, Expression] = {}

    @model_validator(mode="after")
    def _known(self) -> Self:
        if self.name not in FORMATS:
            raise ValueError(f"`{self.name}` is not a format: choose from {', '.join(FORMATS)}")
        if set(self.settings) != set(FORMATS[self.name].settings):
            raise ValueError(f"the settings of {self.name} are: {', '.join(FORMATS[self.name].settings) or 'none'}")
        return self


class LaunchGeometry(Strict):
    threads: Name  # a parameter: Kernel Tuner takes the block size from one
    blocks: Expression
    shared_bytes: Expression = "0"


class Cost(Strict):
    matrix_bytes: Expression = "nnz * (4 + weighted * value_bytes) + 4 * rows"
    gathers: Expression = "nnz"
    steps: Expression = "1"


class Untuned(Strict):
    rank: int
    when: Expression = "1"


class SpecFile(Strict):
    version: Literal[1]
    name: Name
    operation: Name
    source: str
    dtypes: Annotated[list[Dtype], Field(min_length=1)]
    terms: dict[Name, Expression] = {}
    constants: list[Name] = []
    parameters: Annotated[dict[Name, Parameter], Field(min_length=1)]
    restrictions: list[Expression] = []
    worth_trying: list[Expression] = []
    fixed: dict[Name, int] | None = None
    format: FormatUse
    workspace: dict[Name, Expression] = {}
    arguments: list[Name]
    launch: LaunchGeometry
    cost: Cost = Cost()
    untuned: Untuned | None = None

    @model_validator(mode="after")
    def _parameters_are_sound(self) -> Self:
        known = set(FACT_NAMES)
        for name, parameter in self.parameters.items():
            if name.startswith(("nvml_", "tegra_")):
                raise ValueError(f"parameters.{name}: clocks and power limits are observed, never set")
            if name in known or name in self.terms:
                raise ValueError(f"parameters.{name}: that name already means a fact about the input or a term")
            _check_names(f"parameters.{name}", [parameter.default, parameter.when or "1"], self._with_terms(known))
            known.add(name)
        if math.prod(len(parameter.values) for parameter in self.parameters.values()) > MAX_CONFIGURATIONS:
            raise ValueError(f"parameters: more than the limit of {MAX_CONFIGURATIONS:,} combinations")
        if self.fixed is not None and not self.lists(self.fixed):
            raise ValueError("fixed: it must give one of the listed values for every parameter")
        return self

    @model_validator(mode="after")
    def _names_exist(self) -> Self:
        known, stored = {*FACT_NAMES, *self.parameters}, FORMATS[self.format.name]
        for name, text in self.terms.items():
            _check_names(f"terms.{name}", [text], known)
            known.add(name)
        _check_names("constants", self.constants, self.terms)
        _check_names("restrictions", self.restrictions, known)
        _check_names("worth_trying", self.worth_trying, known)
        _check_names("cost", self.cost.model_dump().values(), known)
        for name, parameter in self.parameters.items():
            _check_names(f"parameters.{name}.acts_as", [parameter.acts_as or name], known)
        _check_names("format.settings", self.format.settings.values(), known)
        _check_names("launch.threads", [self.launch.threads], self.parameters)
        _check_names("launch", self.launch.model_dump().values(), {*known, *stored.sizes})
        _check_names("workspace", self.workspace.values(), {*known, *stored.sizes})
        _check_names("arguments", self.arguments, {*stored.sizes, *stored.buffers, *self.workspace, *ARGUMENT_FACTS})
        _check_names("untuned.when", [self.untuned.when] if self.untuned else [], self._with_terms(FACT_NAMES))
        return self

    def _with_terms(self, names: Collection[str]) -> set[str]:
        """`names`, and the terms that follow from them."""
        known = set(names)
        for name, text in self.terms.items():
            if names_in(text) <= known:
                known.add(name)
        return known

    def lists(self, configuration: dict[str, Any]) -> bool:
        """Whether the values are the spec's own. They become source code, so nothing else is accepted."""
        return configuration.keys() == self.parameters.keys() and all(
            type(value) is int and value in self.parameters[name].values for name, value in configuration.items()
        )


def _check_names(field: str, expressions: Collection[str], known: Collection[str]) -> None:
    for expression in expressions:
        try:
            unknown = names_in(expression).difference(known)
        except ValueError as error:
            raise ValueError(f"{field}: {error}") from None
        if unknown:
            raise ValueError(f"{field}: `{min(unknown)}` is unknown here: choose from {', '.join(sorted(known))}")
