"""The operation of a kernel on plain arrays, which its spec and its Python reference describe."""

import re
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from autotune_lib.gpu.aligned import VECTOR_BYTES
from autotune_lib.gpu.driver import Gpu
from autotune_lib.matrix.dtypes import narrowed
from autotune_lib.ops.array_inputs import as_numbers, is_whole
from autotune_lib.ops.array_reference import run_reference
from autotune_lib.ops.array_samples import ArraySamples
from autotune_lib.ops.case import Case
from autotune_lib.ops.operation import Arguments, Operand, Operation
from autotune_lib.ops.sample import Sample
from autotune_lib.specs.array_spec import ArraySpec
from autotune_lib.specs.shapes import free_lengths, shapes_of
from autotune_lib.specs.space import Configuration, Space
from autotune_lib.specs.spec import Spec
from autotune_lib.specs.vendor import GEMM

Sizes = Mapping[str, int]
_ANY_GPU = Gpu(0, "", "", multiprocessors=1, max_shared_bytes=48 * 1024)
_ALIGNMENT = 16
_VECTORS = re.compile(r"vector_size|__m\d{3}|align|intrin\.h|simd", re.IGNORECASE)


def sizes_label(sizes: Mapping[str, float]) -> str:
    """Returns the label that a record stores in place of a matrix's name and fingerprint."""
    return " ".join(f"{name}={size}" for name, size in sizes.items())


class ArrayOperation(Operation[Sizes]):
    def __init__(self, spec: ArraySpec) -> None:
        file = spec.file
        self.spec, self.name, self.dtypes = spec, spec.name, file.dtypes
        self.vendor_kernels = [GEMM] if file.vendor else []
        self.operands = tuple(
            Operand(name, tuple(each.shape or ()), each.dtype or "call", each.role)
            for name, each in file.operands.items()
        )

    def case(self, dtype: str) -> Case:
        return Case(self.name, dtype, "shipped" if self.spec.is_shipped else "own")

    def arguments(self, /, *operands: Any, **named: Any) -> Arguments:
        wanted = self.spec.file.operands
        given = dict(zip(wanted, operands, strict=False))
        if len(operands) > len(wanted) or named.keys() - (wanted.keys() - given.keys()):
            raise TypeError(f"{self.name} takes {', '.join(wanted)}, each once")
        given |= named
        for name, operand in wanted.items():
            if given.get(name) is None and operand.default is None and operand.role != "output":
                raise TypeError(f"{name} is missing: {self.name} takes {', '.join(wanted)}")
        return [given.get(each.name) for each in self.arrays], [given.get(each.name) for each in self.numbers]

    def default_numbers(self, case: Case) -> Sequence[float | None]:
        defaults = ((self.spec.file.operands[each.name].default, each.dtype) for each in self.numbers)
        return [int(value) if is_whole(dtype) and value is not None else value for value, dtype in defaults]

    def alignments(self, case: Case, may_be_vendors: bool) -> list[int]:
        """Requires vector alignment, which may cost a copy, only for C with explicit SIMD.

        Code that the compiler vectorises by itself works at any address.
        """
        has_vectors = self.spec.file.is_c and _VECTORS.search(self.spec.source)
        return [VECTOR_BYTES if has_vectors else _ALIGNMENT] * len(self.arrays)

    def specs(self, dtype: str) -> list[Spec[Any]]:
        return [self.spec]

    def spec_named(self, kernel: str) -> Spec[Any] | None:
        return self.spec if kernel == self.name else None

    def variables(self, subject: Sizes, case: Case, features: Mapping[str, float], gpu: Gpu) -> dict[str, float]:
        known = {"multiprocessors": gpu.multiprocessors, "max_shared_bytes": gpu.max_shared_bytes}
        return {**subject, **known, "value_bytes": np.dtype(case.dtype).itemsize}

    def sample(self, subject: Sizes, case: Case, variables: Mapping[str, float], xp: ModuleType) -> Sample:
        """Returns the default configuration's sample. `ArraySamples` makes those of other configurations."""
        space = Space(self.spec, case.dtype, variables)
        return ArraySamples(space, self.slots, xp).of(space.default())

    def on_host(self, subject: Sizes, case: Case) -> Callable[..., None]:
        """Returns a function that runs the Python reference in place of the default configuration."""
        file, configuration = self.spec.file, self.host_configuration(subject, case)
        dtypes = {each.name: each.dtype_in(case) for each in self.operands}
        shapes = shapes_of(file, subject, configuration)
        if not file.reference:
            raise ValueError(f"{self.name} has no Python reference to run in its place: pass arrays on a GPU")

        def run(*values: Any) -> None:
            named = dict(zip(self.slots, values, strict=True))
            inputs = {
                name: as_numbers(each, dtypes[name])
                for name, each in named.items()
                if file.operands[name].role != "output"
            }
            given = shapes | free_lengths(file, subject, {name: np.shape(each) for name, each in named.items()})
            for name, result in run_reference(self.spec, np, {**configuration, **subject, **inputs}, given).items():
                if file.operands[name].compare == "sum":  # only the sum counts, so the first element holds all of it
                    result = np.pad(result, (0, named[name].size - 1)).reshape(shapes[name])
                named[name][...] = narrowed(result, "bfloat16") if dtypes[name] == "bfloat16" else result

        return run

    def host_configuration(self, subject: Sizes, case: Case) -> Configuration:
        """Returns the default configuration as it would be on a small GPU."""
        return Space(self.spec, case.dtype, self.variables(subject, case, subject, _ANY_GPU)).default()
