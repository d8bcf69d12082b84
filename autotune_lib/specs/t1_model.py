"""The fields of a T1 file that we read."""

from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field
from pydantic.alias_generators import to_pascal

from autotune_lib.specs.fields import one_or_many

_Item = TypeVar("_Item")
# Files have a single item in the place of a list, and null for an empty one.
_Many = Annotated[list[_Item], BeforeValidator(lambda given: [] if given is None else one_or_many(given))]


class _Part(BaseModel):
    """Each tuner has fields of its own, which the others pass over."""

    model_config = ConfigDict(alias_generator=to_pascal, coerce_numbers_to_str=True)


class _Parameter(_Part):
    name: str
    type: Literal["int", "uint", "float", "bool", "string"]
    values: str | list[Any]
    default: Any = None


class _Condition(_Part):
    expression: str


class _Space(_Part):
    tuning_parameters: _Many[_Parameter]
    conditions: _Many[_Condition] = []


class Data(_Part):
    fill_type: Literal["Constant", "Random", "Generator", "Script", "BinaryRaw", "BinaryHDF"] = "Constant"
    fill_value: int | float | None = None
    data_source: str = ""


class Argument(Data):
    name: str = ""
    type: str
    memory_type: Literal["Scalar", "Vector", "Local", "Symbol"]
    mem_type: str = ""  # Kernel Tuner's: "Constant" is also copied to the symbol of its name
    access_type: Literal["ReadOnly", "WriteOnly", "ReadWrite"] = "ReadWrite"
    size: str | None = None


class _Reference(Data):
    target_name: str
    validation_method: str = "SideBySideComparison"
    validation_threshold: float = 0


class _Sides(_Part):
    x: str
    y: str = "1"
    z: str = "1"

    @property
    def texts(self) -> list[str]:
        return [self.x, self.y, self.z]


class _Kernel(_Part):
    language: str
    kernel_name: str
    kernel_file: str
    compiler_options: _Many[str] = []
    local_size: _Sides = _Sides(X="1")  # type: ignore[call-arg]
    global_size: _Sides | None = None
    global_size_type: str | None = None
    problem_size: _Many[str] = []
    grid_div_x: _Many[str] = []
    grid_div_y: _Many[str] = []
    grid_div_z: _Many[str] = []
    shared_memory: str | None = None
    arguments: _Many[Argument] = []
    reference_arguments: _Many[_Reference] = []


class _Search(_Part):
    name: str


class _Budget(_Part):
    type: str
    budget_value: float = Field(allow_inf_nan=False)


class File(_Part):
    configuration_space: _Space
    kernel_specification: _Kernel
    search: _Search | None = None
    budget: _Many[_Budget] = []
