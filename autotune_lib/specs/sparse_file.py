"""The fields of a sparse kernel's spec, which adds an operation, a storage format and a cost model."""

from typing import Self

from pydantic import model_validator

from autotune_lib.matrix.formats import FORMATS
from autotune_lib.specs.documents import Expression, Name, Strict
from autotune_lib.specs.expressions import check_names
from autotune_lib.specs.spec_file import LaunchGeometry, SpecFile
from autotune_lib.specs.spec_variables import ARGUMENT_VARIABLES, CONSTANT_VARIABLES, VALUE_FEATURES, VARIABLE_NAMES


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


class Cost(Strict):
    matrix_bytes: Expression = "nnz * (4 + weighted * value_bytes) + 4 * rows"
    gathers: Expression = "nnz"
    steps: Expression = "1"
    slab_bytes: Expression = "width * value_bytes"
    reorders: Expression = "0"
    needs_record: bool = False

    @property
    def terms(self) -> tuple[str, ...]:
        return self.matrix_bytes, self.gathers, self.steps, self.slab_bytes, self.reorders


class Untuned(Strict):
    rank: int
    when: Expression = "1"


class SparseFile(SpecFile):
    compiled_variables = CONSTANT_VARIABLES
    hashed_fields = ("terms", "constants", "format", "workspace", "arguments", "launch", "compiler_options")

    operation: Name
    format: FormatUse
    launch: LaunchGeometry
    cost: Cost = Cost()
    untuned: Untuned | None = None

    @property
    def launches(self) -> list[LaunchGeometry]:
        return [self.launch]

    @property
    def settings(self) -> dict[str, str]:
        return self.format.settings

    @property
    def serves_when(self) -> str:
        return self.untuned.when if self.untuned else "0"

    @model_validator(mode="after")
    def _names_exist(self) -> Self:
        stored = FORMATS[self.format.name]
        variables = (*VARIABLE_NAMES, *(VALUE_FEATURES.keys() - {*self.parameters, *self.terms}))
        known = self._check_space(variables, stored.sizes)
        check_names("constants", self.constants, self.terms)
        check_names("cost", self.cost.terms, known)
        check_names("cost.reorders", [self.cost.reorders], self.parameters)
        check_names("format.settings", self.format.settings.values(), known)
        check_names("arguments", self.arguments, {*stored.sizes, *stored.buffers, *self.workspace, *ARGUMENT_VARIABLES})
        check_names("untuned.when", [self.serves_when], self._with_terms(variables))
        return self
