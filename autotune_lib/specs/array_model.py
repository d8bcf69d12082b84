"""The fields of a spec for a kernel on plain arrays, ours or the user's. docs/kernels.md explains them."""

from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, field_serializer, model_serializer, model_validator

from autotune_lib.matrix.csr import MAX_SIZE
from autotune_lib.specs.documents import Strict
from autotune_lib.specs.expressions import TooLarge, evaluate, names_in, number_of
from autotune_lib.specs.fields import Expression, Name, check_names, one_or_many
from autotune_lib.specs.spec_variables import GPU_VARIABLES
from autotune_lib.specs.tunable import LaunchGeometry, Tunable

Size = Annotated[int, Field(ge=1, le=MAX_SIZE)]
OperandDtype = Literal[
    "float16", "bfloat16", "float32", "float64", "complex64", "complex128", "bool",
    "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64",
]  # fmt: skip
Kernel = Annotated[str, Field(pattern=r"^[A-Za-z_][\w:]*( *<[\w:<>,*+\- ()]*>)?$", max_length=500)]
_Bound = Annotated[float, Field(ge=0, allow_inf_nan=False)]
FILL_NAMES = ("i", "random")  # an element's flat index, and a number from 0 to 1 that is drawn for it


class _Hashed(Strict):
    """Fields beyond `always_hashed` count only where they are given, so that a new one makes no record stale."""

    always_hashed: ClassVar[tuple[str, ...]]

    @model_serializer(mode="wrap")
    def _given(self, dump: Any) -> dict[str, Any]:
        return {
            name: value for name, value in dump(self).items() if name in (*self.always_hashed, *self.model_fields_set)
        }


class RawFile(Strict):
    file: str


class OperandFields(_Hashed):
    always_hashed = ("shape", "dtype", "role", "default")

    # A number has none.
    shape: Annotated[list[Expression], BeforeValidator(one_or_many), Field(min_length=1)] | None = None
    dtype: OperandDtype | None = None  # without one, the call's
    role: Literal["input", "output", "updated"] = "input"
    default: float | None = None
    constant: Annotated[str, Field(pattern=r"^[A-Za-z_][\w:]*$")] | None = None  # the symbol that it is copied to
    fill: Expression | RawFile | None = None
    expected: Expression | RawFile | None = None
    compare: Literal["elements", "sum"] = "elements"
    atol: _Bound = 0
    rtol: _Bound = 0

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.shape is None and (self.role != "input" or self.constant):
            raise ValueError("an operand that is written, or is in constant memory, needs a `shape`")
        if self.shape is not None and self.default is not None:
            raise ValueError("only a number may have a `default`")
        if self.shape is None and self.dtype == "bfloat16":
            raise ValueError("only an array may be bfloat16")
        if self.role == "input" and (checks := self.model_fields_set & {"expected", "compare", "atol", "rtol"}):
            raise ValueError(f"`{min(checks)}` is for an operand that is written")
        if self.role != "input" and self.constant:
            raise ValueError("only an input may be in constant memory")
        if self.role == "output" and self.fill is not None:
            raise ValueError("an output with a `fill` needs `role: updated`")
        return self


class Launch(LaunchGeometry, _Hashed):
    always_hashed = ("threads", "blocks", "shared_bytes")

    threads: Expression | Annotated[list[Expression], Field(max_length=3)] = []  # a kernel in C has none
    blocks: Expression | Annotated[list[Expression], Field(min_length=1, max_length=3)] = "1"
    kernel: Kernel | None = None
    arguments: list[Expression] | None = None
    defines: dict[Name, Expression] = {}  # other values of parameters, for this launch's source


class ArrayFile(Tunable):
    binding_fields = (
        "terms",
        "constants",
        "workspace",
        "arguments",
        "launch",
        "operands",
        "kernel",
        "compiler_options",
    )

    dtypes: Annotated[list[Literal["float32", "float64"]], Field(min_length=1)] = ["float32"]  # type: ignore[assignment]
    kernel: Kernel | None = None  # without one, `name`
    arguments: list[Expression]
    launch: Annotated[list[Launch], BeforeValidator(one_or_many), Field(min_length=1, max_length=16)] = [Launch()]
    reference: str | None = None
    sizes: dict[Name, Size] = {}
    operands: dict[Name, OperandFields]
    tolerance: Expression = "1000"
    vendor: Literal["cublas_gemm"] | None = None

    @model_validator(mode="before")
    @classmethod
    def _usual_arguments(cls, fields: Any) -> Any:
        parts = [fields.get(name) for name in ("operands", "sizes", "workspace")]
        entries = [entry for part in parts if isinstance(part, dict) for entry in part.items()]
        names = [name for name, each in entries if not (isinstance(each, dict) and each.get("constant"))]
        compiled = fields["constants"] if isinstance(fields.get("constants"), list) else []
        return {"arguments": [name for name in names if name not in compiled]} | fields

    @field_serializer("launch", mode="wrap")
    def _one_without_a_list(self, launches: list[Launch], dump: Any) -> Any:
        return dump(launches)[0] if len(launches) == 1 else dump(launches)

    @property
    def launches(self) -> list[Launch]:
        return self.launch

    def kernel_of(self, step: int) -> str:
        return self.launch[step].kernel or self.kernel or self.name

    def arguments_of(self, step: int) -> list[str]:
        own = self.launch[step].arguments
        return self.arguments if own is None else own

    @cached_property
    def _passed(self) -> list[str]:
        return [text for step in range(len(self.launch)) for text in self.arguments_of(step)]

    @cached_property
    def derived_arguments(self) -> list[str]:
        """Those that are expressions, such as a size."""
        return [text for text in dict.fromkeys(self._passed) if text not in (*self.operands, *self.workspace)]

    @property
    def launch_expressions(self) -> list[str]:
        defined = (text for launch in self.launch for text in launch.defines.values())
        return [*super().launch_expressions, *self.derived_arguments, *defined]

    @property
    def arrays(self) -> dict[str, list[str]]:
        """The shape of each operand that has one."""
        return {name: operand.shape for name, operand in self.operands.items() if operand.shape}

    @property
    def written(self) -> list[str]:
        return [name for name, operand in self.operands.items() if operand.role != "input"]

    @property
    def in_constant_memory(self) -> dict[str, str]:
        return {name: operand.constant for name, operand in self.operands.items() if operand.constant}

    @property
    def unreferenced(self) -> list[str]:
        """The results that have nothing to be compared with but the default's."""
        return [] if self.reference else [name for name in self.written if self.operands[name].expected is None]

    def parameters_in(self, *expressions: str) -> set[str]:
        return self.behind(set().union(*map(names_in, expressions))) & self.parameters.keys()

    @cached_property
    def shaping(self) -> set[str]:
        """The parameters that some operand's shape depends on."""
        return self.parameters_in(*(side for shape in self.arrays.values() for side in shape))

    @model_validator(mode="after")
    def _names_exist(self) -> Self:
        variables = {"value_bytes", *GPU_VARIABLES}
        for field in ("sizes", "operands", "workspace"):
            if taken := {*variables, *self.terms} & getattr(self, field).keys():
                raise ValueError(f"{field}.{min(taken)}: that name already means something else")
            variables |= getattr(self, field).keys()
        variables -= {*self.operands, *self.workspace}
        check_names("arguments", self.derived_arguments, {*variables, *self.parameters, *self.terms})
        self._check_space(variables)
        check_names("tolerance", [self.tolerance], self._with_terms(variables))
        anywhere = self._with_terms({*self.sizes, *self.parameters})  # the same on every device
        for name, operand in self.operands.items():
            check_names(f"operands.{name}.shape", operand.shape or (), anywhere)
            for field in ("fill", "expected"):
                if isinstance(text := getattr(operand, field), str):
                    check_names(f"operands.{name}.{field}", [text], {*anywhere, *FILL_NAMES})
        check_names(
            "launch.defines",
            [name for each in self.launch for name in each.defines],
            {*self.parameters, *self.constants},
        )
        if missing := self.operands.keys() - {*self._passed, *self.in_constant_memory}:
            raise ValueError(f"arguments: the operand {min(missing)} is missing")
        return self

    @model_validator(mode="after")
    def _terms_are_bounded(self) -> Self:
        """As far as the file alone tells. Other mistakes may lie in a branch that is never taken."""
        values = {**self.sizes, **{name: number_of(each.values[0]) for name, each in self.parameters.items()}}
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
        for launch in self.launch:
            if self.is_c and (launch.block or self.in_constant_memory):
                raise ValueError("launch: a kernel in C has no threads, and no constant memory")
            if not self.is_c and not (launch.block and "blocks" in launch.model_fields_set):
                raise ValueError("launch: a CUDA kernel needs one, with `threads` and `blocks`")
        if self.vendor and (self.is_c or list(self.arrays.values()) != [["m", "k"], ["k", "n"], ["m", "n"]]):
            raise ValueError("vendor: cuBLAS stands in for a CUDA kernel on the shapes [m, k], [k, n] and [m, n]")
        for name in self.unreferenced:
            if self.operands[name].compare != "sum" and (shaping := self.parameters_in(*self.arrays[name])):
                raise ValueError(
                    f"operands.{name}: its shape depends on {min(shaping)}, so it cannot be compared with the "
                    "default's: give it `compare: sum`, or add a `reference`"
                )
        return self
