"""Joins a candidate to a matrix: builds the format, compiles the kernel and packs the arguments."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from autotune_lib.gpu.bound import Bound, Launch, Program
from autotune_lib.gpu.device import Device
from autotune_lib.gpu.launcher import launcher
from autotune_lib.matrix.csr import Csr
from autotune_lib.matrix.formats.stored import Stored, Unsuitable
from autotune_lib.ops import OPERATIONS
from autotune_lib.ops.case import Case
from autotune_lib.ops.operation import Candidate, Operation
from autotune_lib.ops.resident import Resident
from autotune_lib.ops.sample import Sample
from autotune_lib.specs.facts import ARGUMENT_FACTS
from autotune_lib.specs.space import Configuration, Space
from autotune_lib.specs.spec import Spec, catalogue, specs_for


@dataclass(frozen=True)
class Problem:
    """One case of one matrix on one device. Use it inside `device.setup`."""

    resident: Resident
    features: Mapping[str, float]
    case: Case

    @property
    def device(self) -> Device:
        return self.resident.device

    @property
    def matrix(self) -> Csr:
        return self.resident.matrix

    @property
    def operation(self) -> Operation:
        return OPERATIONS[self.case.op]

    @cached_property
    def facts(self) -> dict[str, float]:
        return self.case.facts(self.features, self.device.gpu, self.matrix.order is not None)

    @property
    def specs(self) -> list[Spec]:
        return specs_for(self.case.op, self.case.dtype)

    @property
    def vendor_kernels(self) -> Sequence[str]:
        return self.operation.vendor_kernels

    def with_case(self, case: Case) -> "Problem":
        return dataclasses.replace(self, case=case)

    def stages(self) -> dict[str, "Problem"]:
        return {name: self.with_case(case) for name, case in self.operation.stages(self.matrix, self.case).items()}

    def space(self, spec: Spec) -> Space:
        return Space(spec, self.case.dtype, self.facts)

    def store(self, spec: Spec, settings: Mapping[str, int]) -> Stored:
        """Raises Unsuitable if the matrix does not suit the format."""
        return self.resident.format(spec.file.format.name, self.case.dtype, settings)

    def keep(self, spec: Spec, settings: Mapping[str, int]) -> Stored:
        """Like `store`, for a plan."""
        return self.resident.kept_format(spec.file.format.name, self.case.dtype, settings, spec.file.arguments)

    def arguments(self, spec: Spec, stored: Stored) -> dict[str, Any]:
        """The kernel's leading arguments by name, without its workspace: arrays and NumPy scalars."""
        numbers = {name: int(self.facts[name]) for name in ARGUMENT_FACTS} | stored.sizes
        known = {name: np.int32(number) for name, number in numbers.items()} | stored.arrays
        absent = {"values": not self.facts["weighted"], "order": not self.facts["permuted"]}
        for name in spec.file.arguments:
            if name not in (*known, *stored.workspace_bytes, *spec.file.workspace):
                known[name] = np.uint64(0) if absent.get(name) else self.resident.array(name, self.case.dtype)
        return {name: known[name] for name in spec.file.arguments if name in known}

    def in_order(self, spec: Spec, named: Mapping[str, Any], operands: Sequence[Any]) -> list[Any]:
        """All the arguments of a launch."""
        return [*(named[name] for name in spec.file.arguments), *operands]

    def sample(self) -> Sample:
        return self.operation.sample(self.matrix, self.case)

    def pipelines(self, best: Callable[["Problem", bool], Candidate | None]) -> list[Candidate]:
        """Ours and the vendor's, made of best(stage, from the vendor). Ours fills in where the vendor has no kernel."""
        stages, found = self.stages(), []
        for name, vendors in ((f"{self.case.op}_pipeline", False), ("cusparse_pipeline", True)):
            picks = {key: best(stage, vendors and bool(stage.vendor_kernels)) for key, stage in stages.items()}
            chosen = {key: pick for key, pick in picks.items() if pick}
            if stages and len(chosen) == len(stages):
                found.append(Candidate.pipeline(name, chosen))
        return found

    def accepts(self, candidate: Candidate) -> bool:
        """Whether a candidate from a file is one that we could have made. Its parameters become source code."""
        if candidate.is_pipeline:
            stages = self.stages()
            try:
                parts = candidate.stages()
                return bool(parts) and parts.keys() == stages.keys() and all(stages[n].accepts(parts[n]) for n in parts)
            except (TypeError, AttributeError):
                return False
        specs = {spec.name: spec for spec in self.specs}
        if candidate.kernel in specs:
            return self.space(specs[candidate.kernel]).is_legal(candidate.parameters)
        return candidate.kernel in self.vendor_kernels

    def source(self, candidate: Candidate) -> str:
        """Of one of our kernels."""
        return self.space(catalogue()[candidate.kernel]).source(candidate.parameters)

    def source_hash(self, candidate: Candidate) -> str:
        return source_hash(candidate)

    def bind(self, candidate: Candidate) -> Bound:
        """Raises Unsuitable if the candidate cannot take this matrix."""
        return Bound(self.device, self._program(candidate))

    def _program(self, candidate: Candidate) -> Program:
        if candidate.is_pipeline:
            return self.operation.pipeline_program(
                self.resident, self.case, candidate, lambda case, stage: self.with_case(case)._program(stage)
            )
        if candidate.is_vendors:
            return self.operation.vendor_program(self.resident, self.case, candidate.kernel)
        return _Kernel(self, self.space(catalogue()[candidate.kernel]), candidate.parameters)


def source_hash(candidate: Candidate) -> str:
    """Of all our source that the candidate runs, so empty for one of the vendor's algorithms."""
    if candidate.is_pipeline:
        return "+".join(filter(None, map(source_hash, candidate.stages().values())))
    return "" if candidate.is_vendors else catalogue()[candidate.kernel].source_hash


class _Kernel:
    """Holds the arrays that its kernel takes, and nothing else of the matrix."""

    def __init__(self, problem: Problem, space: Space, configuration: Configuration) -> None:
        self._device, self._spec = problem.device, space.spec
        if not space.holds(space.spec.file.restrictions, configuration):
            raise Unsuitable(f"{configuration} does not meet the restrictions of {space.spec.name} here")
        built = self._format = problem.keep(space.spec, space.settings(configuration))
        self._geometry, self.reorder_us = space.geometry(configuration, built.sizes), built.reorder_us
        if not self._geometry.fits(self._device.gpu):
            raise Unsuitable(f"the GPU cannot launch {self._geometry}")
        self._arguments = problem.arguments(space.spec, built)
        self._workspace_bytes = built.workspace_bytes | space.workspace_bytes(configuration, built.sizes)
        self._function = self._device.compile(space.source(configuration), space.spec.name)
        if self._geometry.shared_bytes:
            self._device.allow_shared(self._function, self._geometry.shared_bytes)
        self._codes = problem.operation.operand_codes(problem.case)
        self._wide_values = problem.resident.array("values", "float32") if problem.case.passes_own_values else None
        beyond_csr = [array for name, array in self._arguments.items() if name in (*built.arrays, "entry_rows")]
        self.size_bytes = sum(array.nbytes for array in beyond_csr) + sum(self._workspace_bytes.values())

    def with_workspace(self) -> Launch:
        device, values = self._device, self._wide_values
        named = self._arguments | dict.fromkeys(self._workspace_bytes, np.uint64(0))
        if any(self._workspace_bytes.values()):
            with device.setup():
                named |= {name: device.zeros(size) for name, size in self._workspace_bytes.items()}
        leading = [named[name] for name in self._spec.file.arguments]
        launch = launcher(device, self._function, self._geometry, leading, self._codes)
        if values is None:
            return launch
        return lambda stream, x, _, *others: launch(stream, x, device.address(values), *others)
