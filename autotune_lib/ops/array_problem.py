"""Joins a kernel on plain arrays to a dtype and sizes."""

import ctypes
import threading
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from autotune_lib.gpu import cublas
from autotune_lib.gpu.bound import Bound, Launch
from autotune_lib.gpu.device import Device
from autotune_lib.gpu.launcher import launcher
from autotune_lib.matrix.formats.stored import Stored, Unsuitable
from autotune_lib.ops.array_sample import ArraySample, array_sample
from autotune_lib.ops.binding import Problem
from autotune_lib.ops.case import Case
from autotune_lib.ops.operation import Candidate
from autotune_lib.specs.array_spec import ArraySpec
from autotune_lib.specs.space import Configuration, Space
from autotune_lib.specs.spec import Spec

_CODES = {"float32": "f", "float64": "d", "int32": "i", "int64": "q", "uint8": "B"}
_C_TYPES: dict[str, Any] = {
    **{code: np.ctypeslib.as_ctypes_type(dtype) for dtype, code in _CODES.items()},
    "Q": ctypes.c_void_p,
}


def case_of(spec: ArraySpec, dtype: str) -> Case:
    return Case(spec.name, dtype, "shipped" if spec.is_shipped else "own")


def sizes_label(sizes: Mapping[str, int]) -> str:
    """What a record has in place of a matrix's name and fingerprint."""
    return " ".join(f"{name}={size}" for name, size in sizes.items())


@dataclass(frozen=True)
class ArrayProblem:
    """It has the methods of `Problem` that tuning uses. Use it inside `device.setup`."""

    device: Device
    spec: ArraySpec
    dtype: str
    features: Mapping[str, int]  # its sizes, in the spec's order

    @property
    def case(self) -> Case:
        return case_of(self.spec, self.dtype)

    @cached_property
    def facts(self) -> dict[str, float]:
        gpu = self.device.gpu
        known = {"multiprocessors": gpu.multiprocessors, "max_shared_bytes": gpu.max_shared_bytes}
        return {**self.features, **known, "value_bytes": np.dtype(self.dtype).itemsize}

    @property
    def specs(self) -> list[Spec[Any]]:
        return [self.spec]

    @property
    def vendor_kernels(self) -> Sequence[str]:
        return [self.spec.file.vendor] if self.spec.file.vendor else []

    def space(self, spec: Spec[Any]) -> Space[Any]:
        return Space(spec, self.dtype, self.facts)

    def store(self, spec: Spec[Any], settings: Mapping[str, int]) -> Stored:
        return Stored({}, {})

    def arguments(self, spec: Spec[Any], stored: Stored) -> dict[str, Any]:
        return {name: np.int32(size) for name, size in self.features.items()}

    def in_order(self, spec: Spec[Any], named: Mapping[str, Any], operands: Sequence[Any]) -> list[Any]:
        known = {**named, **dict(zip(self.spec.file.operands, operands, strict=True))}
        return [known[name] for name in spec.file.arguments]

    def sample(self) -> ArraySample:
        file = self.spec.file
        (units,) = self.space(self.spec).evaluate([file.tolerance], {})
        shapes = file.shapes(self.features)
        return array_sample(self.spec, self.device.xp, file.operand_dtypes(self.dtype), self.features, shapes, units)

    def accepts(self, candidate: Candidate) -> bool:
        """Whether a candidate from a file is one that we could have made. Its parameters become source code."""
        if candidate.kernel == self.spec.name:
            return self.space(self.spec).is_legal(candidate.parameters)
        return candidate.kernel in self.vendor_kernels

    def source_hash(self, candidate: Candidate) -> str:
        return "" if candidate.is_vendors else self.spec.source_hash

    def bind(self, candidate: Candidate) -> Bound:
        if candidate.is_vendors:
            return Bound(self.device, cublas.Gemm(self.device, self.dtype, *(self.features[name] for name in "mnk")))
        return Bound(self.device, _Kernel(self, candidate.parameters))


AnyProblem = Problem | ArrayProblem


class _Kernel:
    reorder_us = 0.0

    def __init__(self, problem: ArrayProblem, configuration: Configuration) -> None:
        device, spec, space = problem.device, problem.spec, problem.space(problem.spec)
        self._problem, self._geometry = problem, space.geometry(configuration, {})
        if not spec.file.is_c and not self._geometry.fits(device.gpu):
            raise Unsuitable(f"the GPU cannot launch {self._geometry}")
        function: Any = device.compile(space.source(configuration), spec.name)
        self._function = function
        if self._geometry.shared_bytes:
            device.allow_shared(self._function, self._geometry.shared_bytes)
        self._workspace_bytes = space.workspace_bytes(configuration, {})
        self.size_bytes = sum(self._workspace_bytes.values())
        dtypes = spec.file.operand_dtypes(problem.dtype)
        operands = ["Q" if name in spec.file.arrays else _CODES[dtypes[name]] for name in dtypes]
        others = dict.fromkeys(problem.features, "i") | dict.fromkeys(self._workspace_bytes, "Q")
        self._codes = "".join(problem.in_order(spec, others, operands))
        if spec.file.is_c:
            function.argtypes, function.restype = [_C_TYPES[code] for code in self._codes], None

    def with_workspace(self) -> Launch:
        problem, device, spec = self._problem, self._problem.device, self._problem.spec
        with device.setup():
            workspaces = {name: device.zeros(size) for name, size in self._workspace_bytes.items()}
        named = {**problem.features, **{name: device.address(array) for name, array in workspaces.items()}}
        run = self._in_c() if spec.file.is_c else launcher(device, self._function, self._geometry, [], self._codes)

        def launch(stream: int, *operands: Any) -> None:
            run(stream, *problem.in_order(spec, named, operands))

        vars(launch)["arrays"] = workspaces
        return launch

    def _in_c(self) -> Launch:
        """The host has no streams, so threads take turns with a workspace."""
        turn = threading.Lock() if self._workspace_bytes else nullcontext()

        def run(stream: int, *arguments: Any) -> None:
            with turn:
                self._function(*arguments)

        return run
