"""The fields that every spec file has, and their checks that need no other file."""

from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field

from autotune_lib.matrix.dtypes import Dtype
from autotune_lib.specs.documents import Expression, Name, Strict, one_or_many
from autotune_lib.specs.expressions import check_names, computed_with, names_in, number_of
from autotune_lib.specs.nest import Nest
from autotune_lib.specs.parameter import Parameter

Threads = Expression | Annotated[list[Expression], Field(max_length=3)]
Blocks = Expression | Annotated[list[Expression], Field(min_length=1, max_length=3)]
_SETS_THE_CARD = ("nvml_", "tegra_", "cuda_sm_percentage")  # Kernel Tuner acts on such parameters
_MAX_TERMS = 100  # terms are evaluated by recursion, and each may use the one before it


class LaunchGeometry(Strict):
    threads: Threads
    blocks: Blocks
    shared_bytes: Expression = "0"

    @property
    def block(self) -> list[str]:
        return one_or_many(self.threads)

    @property
    def grid(self) -> list[str]:
        return one_or_many(self.blocks)


class SpecFile(Strict):
    compiled_variables: ClassVar[tuple[str, ...]] = ()  # the input's variables that are compiled into the source
    hashed_fields: ClassVar[tuple[str, ...]]  # a change of one makes the kernel's records stale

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
        """The launches of one call, in their order."""
        raise NotImplementedError

    def kernel_of(self, step: int) -> str:
        """The function, or the instance of a template, that launch number `step` runs."""
        return self.name

    def defines_of(self, step: int) -> dict[str, str]:
        return {}

    @property
    def derived_arguments(self) -> list[str]:
        """The arguments that are expressions, such as a size, and are passed as `int`."""
        return []

    @property
    def in_constant_memory(self) -> dict[str, str]:
        """For each operand in constant memory, the symbol that it is copied to."""
        return {}

    @property
    def launch_expressions(self) -> list[str]:
        return [text for each in self.launches for text in (*each.block, *each.grid, each.shared_bytes)]

    @property
    def settings(self) -> dict[str, str]:
        """An expression for each setting of the storage format."""
        return {}

    @property
    def serves_when(self) -> str:
        """The condition under which the default configuration may run with no tuning."""
        return "1"

    @property
    def is_c(self) -> bool:
        return self.source.lower().endswith((".c", ".cc", ".cpp"))

    @property
    def has_control_flow(self) -> bool:
        return False

    @cached_property
    def conditions(self) -> list[str]:
        """The conditions for a legal configuration: the restrictions, and a parameter's first value if `when` fails."""
        optional = ((name, each) for name, each in self.parameters.items() if each.when)
        return self.restrictions + [f"{name} == {number_of(p.values[0])} or ({p.when})" for name, p in optional]

    def lists(self, configuration: dict[str, Any]) -> bool:
        """Whether each parameter has one of its listed values. Values become source code, so no other is safe."""
        return configuration.keys() == self.parameters.keys() and all(
            self.parameters[name].lists(value) for name, value in configuration.items()
        )

    def _check_space(self, variables: Collection[str], stored_sizes: Collection[str] = ()) -> set[str]:
        """Checks the common fields against the input's `variables`. Returns those, the parameters and the terms."""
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

    def dependencies(self, *expressions: str) -> set[str]:
        """The names that the expressions use, directly or through terms."""
        found = set[str]().union(*map(names_in, expressions))
        for name, text in reversed(self.terms.items()):
            found |= names_in(text) if name in found else set()
        return found

    def _with_terms(self, names: Collection[str]) -> set[str]:
        """`names`, and the terms that can be evaluated from them alone."""
        known = set(names)
        for name, text in self.terms.items():
            if names_in(text) <= known:
                known.add(name)
        return known
