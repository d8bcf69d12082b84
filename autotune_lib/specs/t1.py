"""Translates a T1 file, the format that Kernel Tuner and KTT share, into a spec's fields. Nothing in it is run."""

import ast
import os
import re
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field
from pydantic.alias_generators import to_pascal

from autotune_lib.matrix.dtypes import item_bytes
from autotune_lib.specs.documents import one_or_many, validated
from autotune_lib.specs.expressions import Value, parsed
from autotune_lib.specs.macros import spelt
from autotune_lib.specs.parameter import values_in

_FLOATS = {"half": "float16", "float": "float32", "double": "float64"}
_VECTOR_TYPE = re.compile(r"(half|float|double)(2|4|8|16)?")
_Item = TypeVar("_Item")
# A T1 file may have a single item in place of a list, and null for an empty list.
_Many = Annotated[list[_Item], BeforeValidator(lambda given: [] if given is None else one_or_many(given))]


class _Part(BaseModel):
    """A part of a T1 file. Unknown fields are ignored, since each tuner adds its own."""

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
    mem_type: str = ""  # a field of Kernel Tuner's: a "Constant" argument is also copied to the symbol of its name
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


def is_t1(fields: Collection[str]) -> bool:
    return "KernelSpecification" in fields or "ConfigurationSpace" in fields


class T1:
    def __init__(self, fields: dict[str, Any], path: Path, user: Path | None = None) -> None:
        """`user` is the spec that extends this T1 file. File names are made relative to that spec."""
        self._path, self._user, self._file = path, user or path, validated(File, fields, path)
        self._kernel = self._file.kernel_specification

    def search_settings(self, strategies: Collection[str]) -> dict[str, Any]:
        """The file's limit on trials, and its strategy if that is among `strategies`, as a campaign's fields."""
        search, counts = self._file.search, [each for each in self._file.budget if each.type == "ConfigurationCount"]
        named = {"strategy": search.name} if search and search.name in strategies else {}
        return ({"max_evaluations": int(counts[0].budget_value)} if counts else {}) | named

    def fields(self, replaced: Collection[str] = ()) -> dict[str, Any]:
        """The spec's fields. The `replaced` ones are not read, so that an extending spec can correct invalid ones."""
        kernel, space = self._kernel, self._file.configuration_space
        readers: dict[str, Callable[[], Any]] = {
            "version": lambda: 1,
            "name": lambda: kernel.kernel_name.partition("<")[0].rpartition("::")[2].strip(),
            "kernel": lambda: kernel.kernel_name,
            "source": self._source,
            "compiler_options": lambda: kernel.compiler_options,
            "parameters": self._parameters,
            "restrictions": lambda: [self._expression(each.expression) for each in space.conditions],
            "operands": self._operands,
            **({} if "operands" in replaced else {"arguments": self._arguments}),
            **({} if kernel.language == "C" else {"launch": self._launch}),
        }
        try:
            return {name: read() for name, read in readers.items() if name not in replaced}
        except ValueError as error:
            raise ValueError(f"{self._path}: {error}") from None

    def _source(self) -> str:
        if (language := self._kernel.language) not in ("CUDA", "C"):
            raise ValueError(f"Language is {language}, and only CUDA and C can be tuned")
        return self._located(self._kernel.kernel_file)

    def _located(self, name: str) -> str:
        """The file's path from the spec. Like Kernel Tuner, it looks beside the T1 file and one folder up."""
        places = [folder / name for folder in (self._path.parent, self._path.parent.parent)]
        if not (found := [place for place in places if place.is_file()]):
            raise ValueError(f"there is no file {name} beside it, or one folder up")
        return os.path.relpath(found[0], self._user.parent)

    @cached_property
    def _values(self) -> dict[str, list[Value]]:
        found: dict[str, list[Value]] = {}
        for each in self._file.configuration_space.tuning_parameters:
            if each.name in found:
                raise ValueError(f"the parameter {each.name} is given twice")
            try:
                found[each.name] = values_in(each.values)
            except ValueError as error:
                raise ValueError(f"the Values of {each.name}: {error}") from None
        return found

    def _parameters(self) -> dict[str, Any]:
        """The parameters. A `Default` that is not among the values is dropped, since Kernel Tuner ignores it too."""
        found = {}
        for each, values in zip(self._file.configuration_space.tuning_parameters, self._values.values(), strict=True):
            marks = {"default": default} if (default := _listed(each.default, values)) is not None else {}
            found[each.name] = {"values": values, "acts_as": each.name, **marks}  # `acts_as` lets it be idle
        return found

    def _expression(self, text: str) -> str:
        """Replaces `ProblemSize[0]` and `max(PARAMETER)` by what they stand for."""
        sizes, values = self._kernel.problem_size, self._values

        class Plain(ast.NodeTransformer):
            def visit(self, node: ast.AST) -> ast.AST:
                match node:
                    case ast.Subscript(ast.Name("ProblemSize"), ast.Constant(int(axis))) if axis < len(sizes):
                        return parsed(sizes[axis]).body
                    case ast.Name("ProblemSize") if len(sizes) == 1:
                        return parsed(sizes[0]).body
                    case ast.Call(ast.Name("max" | "min" as end), [ast.Name(name)]) if name in values:
                        numbers = (value for value in values[name] if not isinstance(value, str))
                        return ast.Constant((max if end == "max" else min)(numbers))
                return self.generic_visit(node)

        return ast.unparse(Plain().visit(parsed(text)))

    def _launch(self) -> dict[str, Any]:
        """The grid follows from `ProblemSize` if it is given: Kernel Tuner ignores `GlobalSize`, which may be wrong."""
        kernel, block = self._kernel, self._kernel.local_size.texts
        if kernel.problem_size:
            divisors = (kernel.grid_div_x, kernel.grid_div_y, kernel.grid_div_z)
            axes = zip(kernel.problem_size, divisors, block, strict=False)
            grid = [f"ceil(({size}) / (floor({') * floor('.join(by or [side])})))" for size, by, side in axes]
        elif kernel.global_size and kernel.global_size_type == "CUDA":
            grid = kernel.global_size.texts
        elif kernel.global_size and kernel.global_size_type == "OpenCL":
            grid = [f"ceil(({size}) / ({side}))" for size, side in zip(kernel.global_size.texts, block, strict=True)]
        else:
            raise ValueError(
                "give ProblemSize, or GlobalSize with a GlobalSizeType: CUDA for blocks, OpenCL for threads"
            )
        local = (each for each in kernel.arguments if each.memory_type == "Local")
        shared = [kernel.shared_memory or "0", *(f"({each.size}) * {_item_bytes(each.type)}" for each in local)]
        return {
            "threads": list(map(self._expression, block)),
            "blocks": list(map(self._expression, grid)),
            "shared_bytes": self._expression(" + ".join(shared)),
        }

    def _named(self) -> dict[str, Argument]:
        """The arguments by name. One whose name is missing, repeated or no identifier is named by its place."""
        found: dict[str, Argument] = {}
        for place, each in enumerate(self._kernel.arguments):
            is_usable = re.fullmatch(r"[A-Za-z]\w*", each.name, re.ASCII) and each.name not in found
            if each.memory_type != "Local":
                found[each.name if is_usable else f"argument_{place}"] = each
        return found

    def _arguments(self) -> list[str]:
        return [name for name, each in self._named().items() if each.memory_type != "Symbol"]

    def _operands(self) -> dict[str, Any]:
        arguments = self._named()
        operands = {name: self._operand(name, each) for name, each in arguments.items()}
        for reference in self._kernel.reference_arguments:
            if not (names := [name for name, each in arguments.items() if each.name == reference.target_name]):
                raise ValueError(f"ReferenceArguments: no argument is called {reference.target_name}")
            if reference.fill_type == "Random":
                raise ValueError(f"ReferenceArguments: random numbers cannot be expected of {reference.target_name}")
            bound = "rtol" if reference.validation_method == "SideBySideRelativeComparison" else "atol"
            operands[names[0]] |= {"expected": self._fill(reference, "double"), bound: reference.validation_threshold}
        return operands

    def _operand(self, name: str, argument: Argument) -> dict[str, Any]:
        dtype, width = _dtype_and_width(argument.type)
        fields = {"dtype": dtype, "fill": self._fill(argument, dtype)}
        if argument.memory_type == "Scalar":
            if width > 1 or argument.fill_value is None:
                raise ValueError(f"the scalar {name} must be one number, with a FillValue")
            return fields | {"fill": argument.fill_value, "default": argument.fill_value}
        if argument.size is None and argument.memory_type != "Symbol":
            raise ValueError(f"the vector {name} has no Size")
        fields["shape"] = [self._expression(argument.size or "1"), *[width] * (width > 1)]
        if argument.memory_type == "Symbol" or argument.mem_type == "Constant":
            return fields | {"constant": argument.name}
        # Whatever the kernel does not write keeps its fill.
        return fields | {"role": "input" if argument.access_type == "ReadOnly" else "updated"}

    def _fill(self, data: Data, dtype: str) -> Any:
        match data.fill_type:
            case "Constant":
                return data.fill_value or 0
            case "Random":
                return (
                    f"random * {data.fill_value or (100 if 'int' in dtype else 1)}"
                    if dtype != "bool"
                    else "random < 0.5"
                )
            case "Generator":
                return self._expression(data.data_source)
            case "BinaryRaw":
                return {"file": self._located(data.data_source)}
        raise ValueError(f"the FillType {data.fill_type} is not read: save the numbers, and use BinaryRaw")


def _listed(given: Any, values: list[Value]) -> Value | None:
    """The one of `values` that a default means. The default may be in a list, and either may be written as text."""
    readings = given[:1] if isinstance(given, list) else [given]
    if readings and isinstance(text := readings[0], str):
        with suppress(ValueError):
            readings += values_in(text if text.lstrip().startswith("[") else f"[{text}]")[:1]
    for reading in readings:
        if matches := [value for value in values if value == reading or spelt(value) == spelt(reading)]:
            return matches[0]
    return None


def _dtype_and_width(name: str) -> tuple[str, int]:
    if vector := _VECTOR_TYPE.fullmatch(name):
        return _FLOATS[vector[1]], int(vector[2] or 1)
    if not re.fullmatch(r"bool|u?int(8|16|32|64)", name):
        raise ValueError(f"an argument of the Type {name} cannot be filled")
    return name, 1


def _item_bytes(name: str) -> int:
    dtype, width = _dtype_and_width(name)
    return item_bytes(dtype) * width
