"""The fields of a spec for a kernel on plain arrays, ours or the user's. docs/kernels.md explains them."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from autotune_lib.matrix.csr import MAX_SIZE
from autotune_lib.specs.documents import Strict
from autotune_lib.specs.expressions import TooLarge, evaluate
from autotune_lib.specs.facts import GPU_FACTS
from autotune_lib.specs.fields import Expression, Name, check_names
from autotune_lib.specs.tunable import LaunchGeometry, Tunable

Size = Annotated[int, Field(ge=1, le=MAX_SIZE)]
_NO_LAUNCH = LaunchGeometry(threads=[], blocks="1")


class OperandFields(Strict):
    shape: Annotated[list[Expression], Field(min_length=1)] | None = None  # a number has none
    dtype: Literal["float32", "float64", "int32", "int64", "uint8"] | None = None  # without one, the call's
    role: Literal["input", "output", "updated"] = "input"
    default: float | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.shape is None and self.role != "input":
            raise ValueError("an operand that is written needs a `shape`")
        if self.shape is not None and self.default is not None:
            raise ValueError("only a number may have a `default`")
        return self


class ArrayFile(Tunable):
    binding_fields = ("terms", "constants", "workspace", "arguments", "launch", "operands")

    dtypes: Annotated[list[Literal["float32", "float64"]], Field(min_length=1)] = ["float32"]  # type: ignore[assignment]
    launch: LaunchGeometry = _NO_LAUNCH
    reference: str
    sizes: dict[Name, Size]
    operands: dict[Name, OperandFields]
    tolerance: Expression = "1000"
    vendor: Literal["cublas_gemm"] | None = None

    @model_validator(mode="before")
    @classmethod
    def _usual_arguments(cls, fields: Any) -> Any:
        parts = [fields.get(name) for name in ("operands", "sizes", "workspace")]
        names = [name for part in parts if isinstance(part, dict) for name in part]
        compiled = fields["constants"] if isinstance(fields.get("constants"), list) else []
        return {"arguments": [name for name in names if name not in compiled]} | fields

    @property
    def arrays(self) -> dict[str, list[str]]:
        """The shape of each operand that has one."""
        return {name: operand.shape for name, operand in self.operands.items() if operand.shape}

    @property
    def written(self) -> list[str]:
        return [name for name, operand in self.operands.items() if operand.role != "input"]

    def shapes(self, sizes: Mapping[str, int]) -> dict[str, tuple[int, ...]]:
        shapes = {name: tuple(int(evaluate(side, sizes)) for side in sides) for name, sides in self.arrays.items()}
        for name, shape in shapes.items():
            if min(shape) < 0:
                raise ValueError(f"with {dict(sizes)}, {name} would have the shape {shape}")
        return shapes

    @model_validator(mode="after")
    def _names_exist(self) -> Self:
        facts = {"value_bytes", *GPU_FACTS}
        for field in ("sizes", "operands", "workspace"):
            if taken := {*facts, *self.terms} & getattr(self, field).keys():
                raise ValueError(f"{field}.{min(taken)}: that name already means something else")
            facts |= getattr(self, field).keys()
        facts -= {*self.operands, *self.workspace}
        self._check_space(facts)
        check_names("arguments", self.arguments, {*self.operands, *self.sizes, *self.workspace})
        check_names("tolerance", [self.tolerance], self._with_terms(facts))
        for name, shape in self.arrays.items():
            check_names(f"operands.{name}.shape", shape, self.sizes)
        if unseen := self.sizes.keys() - {side for shape in self.arrays.values() for side in shape}:
            raise ValueError(f"sizes.{min(unseen)}: no operand has it as a side, so a call could not tell it")
        if missing := self.operands.keys() - set(self.arguments):
            raise ValueError(f"arguments: the operand {min(missing)} is missing")
        return self

    @model_validator(mode="after")
    def _terms_are_bounded(self) -> Self:
        """As far as the file alone tells. Other mistakes may lie in a branch that is never taken."""
        values: dict[str, float] = {**self.sizes, **{name: each.values[0] for name, each in self.parameters.items()}}
        for name, text in self.terms.items():
            try:
                values[name] = evaluate(text, values)
            except TooLarge:
                raise
            except (ValueError, NameError):
                continue
        return self

    @model_validator(mode="after")
    def _can_run(self) -> Self:
        if not self.written:
            raise ValueError("operands: none has `role: output` or `role: updated`, so there is nothing to check")
        if self.is_c == bool(self.launch.block):
            raise ValueError("launch: a kernel in C has none" if self.is_c else "launch: a CUDA kernel needs one")
        if self.vendor and (self.is_c or list(self.arrays.values()) != [["m", "k"], ["k", "n"], ["m", "n"]]):
            raise ValueError("vendor: cuBLAS stands in for a CUDA kernel on the shapes [m, k], [k, n] and [m, n]")
        return self
