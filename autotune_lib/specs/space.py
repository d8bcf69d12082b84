"""A spec applied to one input on one GPU: its legal configurations, and the source and launch of each."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic

import numpy as np

from autotune_lib.gpu.kernel import Geometry
from autotune_lib.specs.expressions import evaluate, names_in, number_of
from autotune_lib.specs.spec import File, Spec

Configuration = dict[str, Any]  # a value for each parameter


class Values(dict[str, Any]):
    """The names that an expression sees. A term is evaluated when it is first looked up."""

    def __init__(self, terms: Mapping[str, str], known: Mapping[str, Any], evaluator: Callable[..., Any]) -> None:
        super().__init__(known)
        self._terms, self._evaluator = terms, evaluator

    def __missing__(self, name: str) -> Any:
        value = self[name] = self._evaluator(self._terms[name], self)
        return value


@dataclass(frozen=True)
class Space(Generic[File]):
    spec: Spec[File]
    dtype: str
    variables: Mapping[str, float]  # the properties of the input and the GPU that expressions may use

    @cached_property
    def numbers(self) -> dict[str, np.float64]:
        """The variables as NumPy's numbers, which divide by zero as arrays do."""
        return dict(zip(self.variables, np.fromiter(self.variables.values(), float), strict=True))

    def values(self, configuration: Configuration, sizes: Mapping[str, int] | None = None) -> Values:
        texts = {name: number_of(value) for name, value in configuration.items() if isinstance(value, str)}
        return Values(self.spec.file.terms, {**self.variables, **configuration, **texts, **(sizes or {})}, evaluate)

    def evaluate(self, expressions: Iterable[str], configuration: Configuration) -> list[float]:
        values = self.values(configuration)
        return [evaluate(expression, values) for expression in expressions]

    def holds(self, expressions: Iterable[str], configuration: Configuration) -> bool:
        values = self.values(configuration)
        return all(evaluate(expression, values) for expression in expressions)

    def is_legal(self, configuration: Configuration) -> bool:
        return self.spec.file.lists(configuration) and self.holds(self.spec.file.conditions, configuration)

    def takes_input(self) -> bool:
        """Whether the input meets the restrictions that name only variables."""
        return self.holds((text for text in self.spec.file.restrictions if names_in(text) <= self.variables.keys()), {})

    @cached_property
    def serves_untuned(self) -> bool:
        return self.holds([self.spec.file.serves_when], {})

    def default(self, given: Configuration | None = None) -> Configuration:
        """For each parameter that is not given, the listed value nearest to its default expression."""
        return self._completed(given) if given else dict(self._default)

    @cached_property
    def _default(self) -> Configuration:
        return self._completed({})

    def _completed(self, given: Configuration) -> Configuration:
        chosen, values = Configuration(), self.values({})
        for name, parameter in self.spec.file.parameters.items():
            if name in given:
                chosen[name] = given[name]
            elif parameter.when is None or evaluate(parameter.when, values):
                chosen[name] = parameter.nearest(evaluate(parameter.target, values))
            else:
                chosen[name] = parameter.values[0]
            values[name] = number_of(chosen[name])
        return chosen

    def settings(self, configuration: Configuration) -> dict[str, int]:
        values = self.values(configuration)
        return {name: int(evaluate(text, values)) for name, text in self.spec.file.settings.items()}

    def constants(self, configuration: Configuration) -> Configuration:
        """The values to compile in. Those that are arguments are left out, so that one binary serves many matrices."""
        values, file = self.values(configuration), self.spec.file
        known = {name: int(values[name]) for name in (*file.compiled_variables, *file.constants)}
        known |= self.settings(configuration)
        return configuration | {name: value for name, value in known.items() if name not in file.arguments}

    def source(self, configuration: Configuration) -> str:
        return self.spec.render(self.dtype, self.constants(configuration))

    def in_launch(self, configuration: Configuration, step: int) -> Configuration:
        """The configuration for launch number `step`, with the values that the launch's `defines` override."""
        if not (defines := self.spec.file.defines_of(step)):
            return configuration
        parameters, own = self.spec.file.parameters, Configuration()
        for name, value in zip(defines, self.evaluate(defines.values(), configuration), strict=True):
            is_real = name in parameters and any(isinstance(each, float) for each in parameters[name].values)
            own[name] = float(value) if is_real or value != int(value) else int(value)
        return configuration | own

    def geometry(self, configuration: Configuration, sizes: Mapping[str, int], step: int = 0) -> Geometry:
        values, launch = self.values(self.in_launch(configuration, step), sizes), self.spec.file.launches[step]
        grid, block = (tuple(int(evaluate(text, values)) for text in each) for each in (launch.grid, launch.block))
        return Geometry(grid, block, int(evaluate(launch.shared_bytes, values)))

    def workspace_bytes(self, configuration: Configuration, sizes: Mapping[str, int]) -> dict[str, int]:
        values = self.values(configuration, sizes)
        return {name: int(evaluate(text, values)) for name, text in self.spec.file.workspace.items()}
