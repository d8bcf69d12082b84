"""The one model of an operation, which the sparse operations and the kernels on plain arrays share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from types import ModuleType
from typing import Any, Generic, Literal, TypeVar

from autotune_lib.gpu.driver import Gpu
from autotune_lib.matrix.csr import Csr
from autotune_lib.matrix.dtypes import sum_dtype
from autotune_lib.ops.case import Case
from autotune_lib.ops.sample import Sample
from autotune_lib.specs.spec import Spec

Shape = tuple[int, ...]
Arguments = tuple[Sequence[Any], Sequence[Any]]  # a call's arrays and its numbers, with None for any that is left out
Subject = TypeVar("Subject")  # what gives an operation its sizes: a matrix, or the sizes themselves

# Any other number is an integer, and is packed in 8 bytes, which suits a parameter of any width.
_STRUCT_CODES = {"float16": "e", "float32": "f", "float64": "d", "complex64": "F", "complex128": "D", "uint64": "Q"}


@dataclass(frozen=True)
class Operand:
    """An array, or without `axes` a number on the host. A number on the device is an array of one element."""

    name: str
    axes: tuple[str, ...] = ()
    dtype: str = "call"  # "call", "entry", "sum", or the name of a dtype
    role: Literal["input", "output", "updated"] = "input"
    only_if: str = ""  # the operand is present only if the case's variant has this word
    has_stride: bool = False  # its rows may be any aligned distance apart, which a kernel is told
    unless: str = ""  # the operand is absent if the case's variant has this word

    @property
    def is_optional(self) -> bool:
        return bool(self.only_if or self.unless)

    def is_present(self, has: Callable[[str], Any]) -> bool:
        return bool((not self.only_if or has(self.only_if)) and not (self.unless and has(self.unless)))

    def dtype_in(self, case: Case) -> str:
        rules = {"call": case.dtype, "entry": case.entry_dtype, "sum": sum_dtype(case.dtype)}
        return rules.get(self.dtype, self.dtype)


@dataclass(frozen=True)
class Step:
    """One launch of a composite."""

    case: Case
    tuned_as: Case  # the ordinary case whose best candidates it uses
    operands: Mapping[str, str]  # maps each operand that the step gets to a composite's operand or a temporary
    view: Callable[[Csr], Csr] | None = None  # makes the step's matrix, such as the transpose or a part


@dataclass(frozen=True)
class Composite:
    """An operation as several others in turn."""

    steps: Mapping[str, Step]
    temporaries: Mapping[str, tuple[Shape, str]] = field(default_factory=dict)  # the shape and dtype of each


class Operation(Generic[Subject]):
    """An operation's declaration. A launch takes its arrays' addresses, their strides in bytes, and its numbers."""

    name: str
    dtypes: Sequence[str]
    operands: tuple[Operand, ...]
    vendor_kernels: Sequence[str] = ()

    @cached_property
    def arrays(self) -> list[Operand]:
        return [operand for operand in self.operands if operand.axes]

    @cached_property
    def numbers(self) -> list[Operand]:
        return [operand for operand in self.operands if not operand.axes]

    @cached_property
    def written(self) -> list[int]:
        """The indices in `arrays` of the operands that a call writes and returns."""
        return [place for place, operand in enumerate(self.arrays) if operand.role != "input"]

    @cached_property
    def slots(self) -> list[str]:
        """The names of a launch's values."""
        strides = [f"{operand.name}.stride" for operand in self.arrays if operand.has_stride]
        return [*(operand.name for operand in self.arrays), *strides, *(operand.name for operand in self.numbers)]

    def slot_codes(self, case: Case) -> str:
        """Returns the `struct` code of each slot."""
        numbers = (_STRUCT_CODES.get(operand.dtype_in(case), "q") for operand in self.numbers)
        return "Q" * len(self.arrays) + "I" * sum(operand.has_stride for operand in self.arrays) + "".join(numbers)

    def coded_slots(self, case: Case) -> dict[str, str]:
        return dict(zip(self.slots, self.slot_codes(case), strict=True))

    def arguments(self, *operands: Any, **named: Any) -> Arguments:
        """Takes the arguments of a plan's call, and returns its arrays and its numbers in the operands' order."""
        raise NotImplementedError

    def default_numbers(self, case: Case) -> Sequence[float | None]:
        return ()

    def alignments(self, case: Case, may_be_vendors: bool) -> list[int]:
        """For each array, the bytes that its address must be a multiple of."""
        raise NotImplementedError

    def specs(self, dtype: str) -> list[Spec[Any]]:
        raise NotImplementedError

    def spec_named(self, kernel: str) -> Spec[Any] | None:
        """Returns the spec of one of the operation's kernels, or of a kernel of its composite's steps."""
        raise NotImplementedError

    def variables(self, subject: Subject, case: Case, features: Mapping[str, float], gpu: Gpu) -> dict[str, float]:
        """Returns the variables that the expressions in the operation's specs may use."""
        raise NotImplementedError

    def exact_vendors(self, case: Case) -> Sequence[str]:
        """The vendor's algorithms that sum as precisely as our kernels, the one that is most often fastest first."""
        return self.vendor_kernels

    def composite(self, subject: Subject, case: Case, is_vendors: bool = False) -> Composite | None:
        return None

    def sample(self, subject: Subject, case: Case, variables: Mapping[str, float], xp: ModuleType) -> Sample:
        """Returns operands to measure with, and the reference's results for them."""
        raise NotImplementedError

    def on_host(self, subject: Subject, case: Case) -> Callable[..., None]:
        """The reference, as a function of NumPy arrays and then the numbers."""
        raise NotImplementedError
