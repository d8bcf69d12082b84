"""The fields that every spec file has: its source, its search space and its launch. docs/specs.md explains them."""

from collections.abc import Collection, Sequence
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field

from autotune_lib.matrix.dtypes import Dtype
from autotune_lib.specs.documents import Strict
from autotune_lib.specs.expressions import computed_with, names_in
from autotune_lib.specs.fields import Expression, Name, check_names, one_or_many
from autotune_lib.specs.nest import Nest
from autotune_lib.specs.parameter import Parameter

_SETS_THE_CARD = ("nvml_", "tegra_", "cuda_sm_percentage")  # Kernel Tuner acts on such parameters
_MAX_TERMS = 100  # each may ask for the one before it, by recursion


class LaunchGeometry(Strict):
    threads: Expression | Annotated[list[Expression], Field(max_length=3)]
    blocks: Expression | Annotated[list[Expression], Field(min_length=1, max_length=3)]
    shared_bytes: Expression = "0"

    @property
    def block(self) -> list[str]:
        return one_or_many(self.threads)

    @property
    def grid(self) -> list[str]:
        return one_or_many(self.blocks)


class Tunable(Strict):
    compiled_variables: ClassVar[tuple[str, ...]] = ()  # the source sees these, besides parameters and constants
    binding_fields: ClassVar[tuple[str, ...]]  # with the source, these decide what a configuration runs

    version: Literal[1]
    name: Name
    source: str
    compiler_options: Annotated[list[str], BeforeValidator(one_or_many)] = []
    dtypes: Annotated[list[Dtype], Field(min_length=1)]
    terms: Annotated[dict[Name, Expression], Field(max_length=_MAX_TERMS)] = {}
    constants: list[Name] = []
    parameters: Annotated[dict[Name, Parameter], Field(min_length=1)]
    restrictions: Annotated[list[Expression], BeforeValidator(one_or_many)] = []
    worth_trying: list[Expression] = []
    fixed: dict[Name, Any] | None = None
    workspace: dict[Name, Expression] = {}
    arguments: list[Name]
    nest: Nest | None = None

    @property
    def launches(self) -> Sequence[LaunchGeometry]:
        """One call runs them in turn."""
        raise NotImplementedError

    def kernel_of(self, step: int) -> str:
        """What that launch runs: a function's name, or an instance of a template."""
        return self.name

    def arguments_of(self, step: int) -> list[str]:
        return self.arguments

    @property
    def in_constant_memory(self) -> dict[str, str]:
        """The symbol of each such operand."""
        return {}

    @property
    def launch_expressions(self) -> list[str]:
        return [text for each in self.launches for text in (*each.block, *each.grid, each.shared_bytes)]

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
            self.parameters[name].lists(value) for name, value in configuration.items()
        )

    def _check_space(self, variables: Collection[str], stored_sizes: Collection[str] = ()) -> set[str]:
        """Returns every name that an expression may use."""
        if self.name.startswith(("cusparse_", "cublas_")) or self.name.endswith("_pipeline"):
            raise ValueError("name: cusparse_*, cublas_* and *_pipeline are reserved")
        known = set(variables)
        for name, parameter in self.parameters.items():
            if name.startswith(_SETS_THE_CARD):
                raise ValueError(f"parameters.{name}: clocks and power limits are observed, never set")
            if name in known or name in self.terms:
                raise ValueError(f"parameters.{name}: that name already means a property of the input or a term")
            check_names(f"parameters.{name}", [parameter.target, parameter.when or "1"], self._with_terms(known))
            known.add(name)
        if self.fixed is not None and not self.lists(self.fixed):
            raise ValueError("fixed: it must give one of the listed values for every parameter")
        for name, text in self.terms.items():
            if name in variables:
                raise ValueError(f"terms.{name}: that name already means a property of the input")
            check_names(f"terms.{name}", [text], known)
            known.add(name)
        check_names("constants", self.constants, known)
        check_names("restrictions", self.restrictions, known)
        check_names("worth_trying", self.worth_trying, known)
        for name, parameter in self.parameters.items():
            check_names(f"parameters.{name}.acts_as", [parameter.acts_as or name], known)
        check_names("launch", self.launch_expressions, {*known, *stored_sizes})
        check_names("workspace", self.workspace.values(), {*known, *stored_sizes})
        if self.nest:
            self.nest.check(self._with_terms(variables), known)
        self._check_text_is_compared()
        return known

    def _check_text_is_compared(self) -> None:
        if texts := {name for name, parameter in self.parameters.items() if parameter.has_text}:
            expressions = (*self.terms.values(), *self.restrictions, *self.worth_trying, *self.workspace.values())
            for expression in (*expressions, *self.launch_expressions):
                if misused := texts & computed_with(expression):
                    raise ValueError(f"`{expression}`: {min(misused)} holds text, so test it with ==, != or `in`")

    def behind(self, names: Collection[str]) -> set[str]:
        """`names`, and all that the terms among them are worked out from."""
        found = set(names)
        for name, text in reversed(self.terms.items()):
            found |= names_in(text) if name in found else set()
        return found

    def _with_terms(self, names: Collection[str]) -> set[str]:
        """`names`, and the terms that follow from them."""
        known = set(names)
        for name, text in self.terms.items():
            if names_in(text) <= known:
                known.add(name)
        return known
