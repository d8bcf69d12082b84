"""The fields that every spec file has: its source, its search space and its launch. docs/specs.md explains them."""

import math
from collections.abc import Collection
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, StrictInt, model_validator

from autotune_lib.matrix.dtypes import Dtype
from autotune_lib.specs.documents import Strict
from autotune_lib.specs.expressions import names_in
from autotune_lib.specs.fields import Expression, Name, check_names, one_or_many
from autotune_lib.specs.nest import Nest

MAX_CONFIGURATIONS = 100_000
_MAX_TERMS = 100  # each may ask for the one before it, by recursion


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


class LaunchGeometry(Strict):
    threads: Name | Annotated[list[Name], Field(max_length=3)]  # parameters: Kernel Tuner takes the block from those
    blocks: Expression | Annotated[list[Expression], Field(min_length=1, max_length=3)]
    shared_bytes: Expression = "0"

    @property
    def block(self) -> list[str]:
        return one_or_many(self.threads)

    @property
    def grid(self) -> list[str]:
        return one_or_many(self.blocks)


class Tunable(Strict):
    compiled_facts: ClassVar[tuple[str, ...]] = ()  # the source sees these, besides parameters and constants
    binding_fields: ClassVar[tuple[str, ...]]  # with the source, these decide what a configuration runs

    version: Literal[1]
    name: Name
    source: str
    dtypes: Annotated[list[Dtype], Field(min_length=1)]
    terms: Annotated[dict[Name, Expression], Field(max_length=_MAX_TERMS)] = {}
    constants: list[Name] = []
    parameters: Annotated[dict[Name, Parameter], Field(min_length=1)]
    restrictions: list[Expression] = []
    worth_trying: list[Expression] = []
    fixed: dict[Name, int] | None = None
    workspace: dict[Name, Expression] = {}
    arguments: list[Name]
    launch: LaunchGeometry
    nest: Nest | None = None

    @property
    def settings(self) -> dict[str, str]:
        """The expressions that decide how its input is stored."""
        return {}

    @property
    def serves_when(self) -> str:
        """The condition under which its default is used with no tuning."""
        return "1"

    @property
    def is_c(self) -> bool:
        return self.source.lower().endswith((".c", ".cc", ".cpp"))

    def lists(self, configuration: dict[str, Any]) -> bool:
        """Whether the values are the spec's own. They become source code, so nothing else is accepted."""
        return configuration.keys() == self.parameters.keys() and all(
            type(value) is int and value in self.parameters[name].values for name, value in configuration.items()
        )

    def _check_space(self, facts: Collection[str], stored_sizes: Collection[str] = ()) -> set[str]:
        """Returns every name that an expression may use."""
        if self.name.startswith(("cusparse_", "cublas_")) or self.name.endswith("_pipeline"):
            raise ValueError("name: cusparse_*, cublas_* and *_pipeline are reserved")
        known = set(facts)
        for name, parameter in self.parameters.items():
            if name.startswith(("nvml_", "tegra_")):
                raise ValueError(f"parameters.{name}: clocks and power limits are observed, never set")
            if name in known or name in self.terms:
                raise ValueError(f"parameters.{name}: that name already means a fact about the input or a term")
            check_names(f"parameters.{name}", [parameter.default, parameter.when or "1"], self._with_terms(known))
            known.add(name)
        if math.prod(len(parameter.values) for parameter in self.parameters.values()) > MAX_CONFIGURATIONS:
            raise ValueError(f"parameters: more than the limit of {MAX_CONFIGURATIONS:,} combinations")
        if self.fixed is not None and not self.lists(self.fixed):
            raise ValueError("fixed: it must give one of the listed values for every parameter")
        for name, text in self.terms.items():
            if name in facts:
                raise ValueError(f"terms.{name}: that name already means a fact about the input")
            check_names(f"terms.{name}", [text], known)
            known.add(name)
        check_names("constants", self.constants, known)
        check_names("restrictions", self.restrictions, known)
        check_names("worth_trying", self.worth_trying, known)
        for name, parameter in self.parameters.items():
            check_names(f"parameters.{name}.acts_as", [parameter.acts_as or name], known)
        check_names("launch.threads", self.launch.block, self.parameters)
        check_names("launch", [*self.launch.grid, self.launch.shared_bytes], {*known, *stored_sizes})
        check_names("workspace", self.workspace.values(), {*known, *stored_sizes})
        if self.nest:
            self.nest.check(self._with_terms(facts), known)
        return known

    def _with_terms(self, names: Collection[str]) -> set[str]:
        """`names`, and the terms that follow from them."""
        known = set(names)
        for name, text in self.terms.items():
            if names_in(text) <= known:
                known.add(name)
        return known
