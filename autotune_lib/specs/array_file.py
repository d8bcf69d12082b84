"""The fields of the spec of a kernel on plain arrays, which declares its own operands and launches."""

from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, field_serializer, model_serializer, model_validator

from autotune_lib.matrix.csr import MAX_SIZE
from autotune_lib.specs.documents import Expression, Name, Strict, one_or_many
from autotune_lib.specs.expressions import TooLarge, check_names, evaluate, number_of
from autotune_lib.specs.macros import words_in
from autotune_lib.specs.nest import Nest
from autotune_lib.specs.spec_file import Blocks, LaunchGeometry, SpecFile, Threads
from autotune_lib.specs.spec_variables import GPU_VARIABLES
from autotune_lib.specs.vendor import Gemm

Size = Annotated[int, Field(ge=1, le=MAX_SIZE)]
OperandDtype = Literal[
    "float16", "bfloat16", "float32", "float64", "complex64", "complex128", "bool",
    "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64",
]  # fmt: skip
_KernelName = Annotated[str, Field(pattern=r"^[A-Za-z_][\w:]*( *<[\w:<>,*+\- ()]*>)?$", max_length=500)]
_Tolerance = Annotated[float, Field(ge=0, allow_inf_nan=False)]
_FILL_NAMES = ("i", "random")  # an element's flat index, and a number from 0 to 1 that is drawn for it
_OperandName = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]


class _Hashed(Strict):
    """Dumps `always_hashed` and the fields that the file gives, so that adding a field here changes no hash."""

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

    # An operand without a shape is a number.
    shape: Annotated[list[Expression], BeforeValidator(one_or_many), Field(min_length=1)] | None = None
    least_length: Expression | None = None  # with one side, a call that names every size may pass any longer array
    dtype: OperandDtype | None = None  # if None, the call's dtype
    role: Literal["input", "output", "updated"] = "input"
    default: float | None = None
    constant: Annotated[str, Field(pattern=r"^[A-Za-z_][\w:]*$")] | None = None  # the symbol that it is copied to
    fill: Expression | RawFile | None = None
    expected: Expression | RawFile | None = None
    compare: Literal["elements", "sum"] = "elements"
    atol: _Tolerance = 0
    rtol: _Tolerance = 0

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.shape is None and (self.role != "input" or self.constant):
            raise ValueError("an operand that is written, or is in constant memory, needs a `shape`")
        if self.least_length and (len(self.shape or ()) != 1 or self.role == "output" or self.constant):
            raise ValueError("`least_length` is for an input or an updated array with one side")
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

    threads: Threads = []  # a kernel in C has none
    blocks: Blocks = "1"
    kernel: _KernelName | None = None
    arguments: list[Expression] | None = None
    defines: dict[Name, Expression] = {}  # other values of parameters, for this launch's source and geometry
    inside: list[Name] = []  # the host's loops around it, the outermost first
    when: Expression | None = None
    overlaps: bool = False  # its kernel begins with `wait_for_earlier_launches`
    nest: Nest | None = None


class HostLoop(Strict):
    """Its counter takes the values from `first` to `last`. Launches that follow each other inside it are its body."""

    first: Expression
    last: Expression
    step: Expression = "1"


class ArrayFile(SpecFile):
    hashed_fields = (
        "terms",
        "constants",
        "workspace",
        "arguments",
        "launch",
        "operands",
        "kernel",
        "compiler_options",
        "loops",
    )

    dtypes: Annotated[list[Literal["float32", "float64"]], Field(min_length=1)] = ["float32"]  # type: ignore[assignment]
    kernel: _KernelName | None = None  # if None, the kernel is called `name`
    arguments: list[Expression]
    launch: Annotated[list[Launch], BeforeValidator(one_or_many), Field(min_length=1, max_length=64)] = [Launch()]
    loops: dict[Name, HostLoop] = {}
    reference: str | None = None
    sizes: dict[Name, Size] = {}
    check_sizes: list[dict[Name, Size]] = []  # the reference runs only at these, and the default checks the rest
    one_by_one: bool = False  # whether each launch's parameters are tuned by themselves
    operands: dict[_OperandName, OperandFields]
    tolerance: Expression = "1000"
    vendor: Literal["cublas_gemm"] | Gemm | None = None

    @model_validator(mode="before")
    @classmethod
    def _default_arguments(cls, fields: Any) -> Any:
        """Defaults `arguments` to the operands, sizes and workspaces that are not in constant memory or compiled in."""
        parts = [fields.get(name) for name in ("operands", "sizes", "workspace")]
        entries = [entry for part in parts if isinstance(part, dict) for entry in part.items()]
        names = [name for name, each in entries if not (isinstance(each, dict) and each.get("constant"))]
        compiled = fields["constants"] if isinstance(fields.get("constants"), list) else []
        return {"arguments": [name for name in names if name not in compiled]} | fields

    @model_validator(mode="before")
    @classmethod
    def _counters_are_terms(cls, fields: Any) -> Any:
        """Outside a call, a loop's counter stands for its first value."""
        loops, terms = fields.get("loops"), fields.get("terms", {})
        if not (loops and isinstance(loops, dict) and isinstance(terms, dict)):
            return fields
        firsts = {name: each.get("first", 0) for name, each in loops.items() if isinstance(each, dict)}
        return fields | {"terms": terms | firsts}

    @field_serializer("launch", mode="wrap")
    def _one_without_a_list(self, launches: list[Launch], dump: Any) -> Any:
        return dump(launches)[0] if len(launches) == 1 else dump(launches)

    @property
    def launches(self) -> list[Launch]:
        return self.launch

    def kernel_of(self, step: int) -> str:
        return self.launch[step].kernel or self.kernel or self.name

    def defines_of(self, step: int) -> dict[str, str]:
        return self.launch[step].defines

    def arguments_of(self, step: int) -> list[str]:
        own = self.launch[step].arguments
        return self.arguments if own is None else own

    @cached_property
    def _all_arguments(self) -> list[str]:
        return list(dict.fromkeys(text for step in range(len(self.launch)) for text in self.arguments_of(step)))

    @property
    def derived_arguments(self) -> list[str]:
        return [text for text in self._all_arguments if text not in self.operands and text not in self.workspace]

    @property
    def launch_expressions(self) -> list[str]:
        defined = (text for launch in self.launch for text in launch.defines.values())
        bounds = (text for each in self.loops.values() for text in (each.last, each.step))
        conditions = (each.when for each in self.launch if each.when)
        return [*super().launch_expressions, *self.derived_arguments, *defined, *bounds, *conditions]

    @property
    def has_control_flow(self) -> bool:
        """Whether its launches are other than each of the list once, or are compiled apart."""
        return self.one_by_one or any(each.inside or each.when for each in self.launch)

    def parameters_of(self, step: int) -> list[str]:
        """The parameters that one launch's kernel, geometry or arguments name."""
        launch = self.launch[step]
        in_template = words_in(self.kernel_of(step), {*self.parameters, *self.terms})
        texts = (text for text in self.arguments_of(step) if text in self.derived_arguments)
        named = self.parameters_in(*in_template, *launch.block, *launch.grid, launch.shared_bytes, *texts)
        return [name for name in self.parameters if name in named]

    @property
    def arrays(self) -> dict[str, list[str]]:
        """The shape of each operand that is an array."""
        return {name: operand.shape for name, operand in self.operands.items() if operand.shape}

    @property
    def gemm(self) -> Gemm | None:
        """How cuBLAS stands in for the kernel."""
        if isinstance(self.vendor, str):
            return Gemm.model_validate(dict(zip("abc", self.arrays, strict=True)))
        return self.vendor

    @property
    def written(self) -> list[str]:
        return [name for name, operand in self.operands.items() if operand.role != "input"]

    @property
    def in_constant_memory(self) -> dict[str, str]:
        return {name: operand.constant for name, operand in self.operands.items() if operand.constant}

    @property
    def unreferenced(self) -> list[str]:
        """The written operands with no reference, which are compared with the default configuration's results."""
        if self.check_sizes:
            return self.written
        return [] if self.reference else [name for name in self.written if self.operands[name].expected is None]

    def parameters_in(self, *expressions: str) -> set[str]:
        return self.dependencies(*expressions) & self.parameters.keys()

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
        known = self._check_space(variables)
        for launch in self.launch:
            check_names("launch.inside", launch.inside, self.loops)
            if launch.nest:
                launch.nest.check(self._with_terms(variables), known)
        if any(each.keys() != self.sizes.keys() or not self.reference for each in self.check_sizes):
            raise ValueError("check_sizes: each must give every size, and the spec needs a `reference`")
        check_names("tolerance", [self.tolerance], self._with_terms(variables))
        anywhere = self._with_terms({*self.sizes, *self.parameters})  # the same on every device
        for name, operand in self.operands.items():
            check_names(f"operands.{name}.shape", operand.shape or (), anywhere)
            check_names(f"operands.{name}.least_length", [operand.least_length or "0"], self.sizes)
            for field in ("fill", "expected"):
                if isinstance(text := getattr(operand, field), str):
                    check_names(f"operands.{name}.{field}", [text], {*anywhere, *_FILL_NAMES})
        check_names(
            "launch.defines",
            [name for each in self.launch for name in each.defines],
            {*self.parameters, *self.constants},
        )
        if missing := self.operands.keys() - {*self._all_arguments, *self.in_constant_memory}:
            raise ValueError(f"arguments: the operand {min(missing)} is missing")
        return self

    @model_validator(mode="after")
    def _terms_are_bounded(self) -> Self:
        """Refuses a term that overflows at the parameters' first values. One that fails otherwise may never be used."""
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
        if self.has_control_flow and (self.is_c or self.in_constant_memory):
            raise ValueError("launch: `inside`, `when` and `one_by_one` are for CUDA kernels without constant memory")
        is_plain = list(self.arrays.values()) == [["m", "k"], ["k", "n"], ["m", "n"]]
        if self.vendor and (self.is_c or not (is_plain or isinstance(self.vendor, Gemm))):
            raise ValueError("vendor: cuBLAS stands in for a CUDA kernel on the shapes [m, k], [k, n] and [m, n]")
        if isinstance(self.vendor, Gemm):
            of_call = {name for name, each in self.operands.items() if not each.dtype}
            self.vendor.check(self.sizes, of_call & self.arrays.keys(), of_call - self.arrays.keys())
        for name in self.unreferenced:
            if self.operands[name].compare != "sum" and (shaping := self.parameters_in(*self.arrays[name])):
                raise ValueError(
                    f"operands.{name}: its shape depends on {min(shaping)}, so it cannot be compared with the "
                    "default's: give it `compare: sum`, or add a `reference`"
                )
        return self
