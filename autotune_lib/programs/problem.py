"""A case on a device, and the candidates that can be bound to it."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from autotune_lib.gpu import cusparse
from autotune_lib.gpu.device import Device
from autotune_lib.matrix.csr import Csr
from autotune_lib.matrix.formats import FORMATS
from autotune_lib.matrix.formats.stored import Stored, Unsuitable
from autotune_lib.ops import OPERATIONS
from autotune_lib.ops.arrays import ArrayOperation, sizes_label
from autotune_lib.ops.case import Case
from autotune_lib.ops.operation import Composite, Operation, Step
from autotune_lib.ops.sample import Sample
from autotune_lib.programs.blas import gemm_program
from autotune_lib.programs.bound import Bound
from autotune_lib.programs.builders import array_program, composite_program, sparse_program
from autotune_lib.programs.candidate import Candidate
from autotune_lib.programs.device_matrix import DeviceMatrix
from autotune_lib.programs.features import find_features
from autotune_lib.programs.overlap import always_overlaps, waiting_source
from autotune_lib.programs.program import Program
from autotune_lib.programs.stored_values import fewest_bytes, placed
from autotune_lib.programs.symmetry import SYMMETRIC, value_features
from autotune_lib.programs.vendor import vendor_program
from autotune_lib.specs.array_spec import ArraySpec
from autotune_lib.specs.space import Configuration, Space
from autotune_lib.specs.spec import Spec
from autotune_lib.specs.spec_variables import ARGUMENT_VARIABLES, VALUE_FEATURES


@dataclass(frozen=True)
class Problem:
    """A case on a device. Call the methods that build, bind or sample inside `device.setup`."""

    device: Device
    operation: Operation[Any]
    case: Case
    features: Mapping[str, float]  # those of its matrix, or else its sizes
    fingerprint: str  # what its records are filed under
    _device_matrix: DeviceMatrix | None = None

    @staticmethod
    def of_matrix(
        device_matrix: DeviceMatrix, features: Mapping[str, float], case: Case, fingerprint: str = ""
    ) -> "Problem":
        return Problem(device_matrix.device, OPERATIONS[case.op], case, features, fingerprint, device_matrix)

    @staticmethod
    def with_features(device_matrix: DeviceMatrix, case: Case) -> "Problem":
        """Makes a problem, and computes its features from the matrix, which must be on the device."""
        found = find_features(device_matrix.device, device_matrix.matrix)
        return Problem.of_matrix(device_matrix, found.features, case, found.fingerprint).narrowed()

    @staticmethod
    def of_arrays(device: Device, spec: ArraySpec, dtype: str, sizes: Mapping[str, int]) -> "Problem":
        operation = ArrayOperation(spec)
        return Problem(device, operation, operation.case(dtype), sizes, sizes_label(sizes))

    @property
    def has_matrix(self) -> bool:
        return self._device_matrix is not None

    @property
    def device_matrix(self) -> DeviceMatrix:
        assert self._device_matrix
        return self._device_matrix

    @property
    def matrix(self) -> Csr:
        return self.device_matrix.matrix

    @property
    def _subject(self) -> Any:
        return self._device_matrix.matrix if self._device_matrix else self.features

    def on(self, device_matrix: DeviceMatrix) -> "Problem":
        """Returns this problem with another copy of its matrix."""
        return dataclasses.replace(self, _device_matrix=device_matrix)

    def narrowed(self, has_features: bool = True) -> "Problem":
        """Returns this problem with the features that let its values be stored in fewer bytes, if a kernel can.

        Without `has_features`, those of its structure are only stand-ins, and so just the values' size is found.
        """
        if not (
            self.case.has("weighted") and any(spec.is_shipped and spec.names("stored_bytes") for spec in self.specs)
        ):
            return self
        values = self.device_matrix.array("values", self.case.dtype)
        found = value_features(self.device, self.matrix, values, self.features) if has_features else {}
        found["stored_bytes"] = fewest_bytes(self.device, values)
        return dataclasses.replace(self, features={**self.features, **found})

    @cached_property
    def variables(self) -> dict[str, float]:
        return self.operation.variables(self._subject, self.case, self.features, self.device.gpu)

    @property
    def specs(self) -> list[Spec[Any]]:
        return self.operation.specs(self.case.dtype)

    @property
    def vendor_kernels(self) -> Sequence[str]:
        return self.operation.vendor_kernels

    @property
    def exact_vendors(self) -> Sequence[str]:
        """Those that may serve a call. A matrix has none where cuSPARSE is missing."""
        found = self.operation.exact_vendors(self.case)
        return found if not (found and self.has_matrix) or cusparse.version() else ()

    def space(self, spec: Spec[Any]) -> Space[Any]:
        """Returns the spec's search space for this problem. A user's kernel always gets values in the call's dtype."""
        if self.has_matrix and not spec.is_shipped:
            plain = self.variables | VALUE_FEATURES | {"stored_bytes": self.variables["value_bytes"]}
            own = VALUE_FEATURES.keys() & {*spec.file.parameters, *spec.file.terms}
            return Space(spec, self.case.dtype, {name: each for name, each in plain.items() if name not in own})
        return Space(spec, self.case.dtype, self.variables)

    def sample(self) -> Sample:
        return self.operation.sample(self._subject, self.case, self.variables, self.device.xp)

    @cached_property
    def steps(self) -> dict[str, "Problem"]:
        """Maps each step of the operation's composite, if any, to the problem whose best candidates the step uses."""
        composite = self.operation.composite(self._subject, self.case)
        return {name: self._of(step, step.tuned_as) for name, step in (composite.steps if composite else {}).items()}

    def _of(self, step: Step, case: Case) -> "Problem":
        if step.view is None:
            return Problem.of_matrix(self.device_matrix, self.features, case, self.fingerprint)
        with self.device.setup():
            return Problem.with_features(DeviceMatrix(self.device, step.view(self.matrix.moved(self.device.xp))), case)

    def takes_as_step(self, name: str, candidate: Candidate) -> bool:
        """Whether the candidate can run step `name`. The step's case may differ from the one that it is tuned as."""
        composite = self.operation.composite(self._subject, self.case)
        assert composite
        return dataclasses.replace(self.steps[name], case=composite.steps[name].case).accepts(candidate)

    def composites(self, best: Callable[["Problem", bool], Iterable[Candidate]]) -> list[Candidate]:
        """Builds our composite and the vendor's. Each step takes the first usable of `best(step, from_vendor)`.

        In the vendor's composite, a step for which the vendor has no kernel uses ours.
        """
        found = []
        for name, vendors in ((f"{self.case.op}_pipeline", False), ("cusparse_pipeline", True)):
            ranked = {key: best(step, vendors and bool(step.vendor_kernels)) for key, step in self.steps.items()}
            picks = {key: next(filter(partial(self.takes_as_step, key), each), None) for key, each in ranked.items()}
            chosen = {key: pick for key, pick in picks.items() if pick}
            if picks and len(chosen) == len(picks):
                found.append(Candidate.composite(name, chosen))
        return found

    def knows(self, candidate: Candidate) -> bool:
        """Whether every kernel of a candidate that was read from a file has a spec here."""
        try:
            return len(self.specs_of(candidate)) == len(candidate.kernels())
        except (TypeError, AttributeError):
            return False

    def accepts(self, candidate: Candidate) -> bool:
        """Whether a candidate from a file is one that we could have made. Its parameters become source code."""
        if candidate.is_composite:
            steps = self.steps
            try:
                parts = candidate.steps()
                return bool(parts) and parts.keys() == steps.keys() and all(steps[n].accepts(parts[n]) for n in parts)
            except (TypeError, AttributeError):
                return False
        for spec in self.specs:
            if spec.name == candidate.kernel:
                return self.space(spec).is_legal(candidate.parameters)
        return candidate.kernel in self.vendor_kernels

    def needs_symmetry(self, candidate: Candidate) -> bool:
        """Whether a candidate from a file is refused only because these values are not symmetric."""
        if self.features.get(SYMMETRIC, 1):
            return False
        symmetric = dataclasses.replace(self, features={**self.features, SYMMETRIC: 1})
        return not self.accepts(candidate) and symmetric.accepts(candidate)

    def specs_of(self, candidate: Candidate) -> list[Spec[Any]]:
        """Returns the specs of the kernels that the candidate launches."""
        return [spec for kernel in candidate.kernels() if (spec := self.operation.spec_named(kernel.kernel))]

    def is_users(self, candidate: Candidate) -> bool:
        """Whether the candidate launches a user's own kernel."""
        return not all(spec.is_shipped for spec in self.specs_of(candidate))

    def source_hash(self, candidate: Candidate) -> str:
        """Joins the source hashes of the candidate's kernels. The result is empty for a vendor's algorithm."""
        return "+".join(spec.source_hash for spec in self.specs_of(candidate))

    def is_current(self, candidate: Candidate, source_hash: str) -> bool:
        """Whether what was measured under this hash is what the candidate would run now."""
        specs, parts = self.specs_of(candidate), source_hash.split("+") if source_hash else []
        return len(specs) == len(parts) and all(part in spec.hashes for spec, part in zip(specs, parts, strict=True))

    def store(self, spec: Spec[Any], settings: Mapping[str, int]) -> Stored:
        """Raises Unsuitable if the matrix does not suit the spec's format."""
        if not self._device_matrix:
            return Stored({}, {})
        return self._device_matrix.format(spec.file.format.name, self.case.dtype, settings)

    def arguments(self, spec: Spec[Any], stored: Stored) -> dict[str, Any]:
        """Returns the kernel's fixed arguments by name, as arrays and NumPy scalars, without its workspace."""
        if not self._device_matrix:
            return {}
        numbers = {name: int(self.variables[name]) for name in ARGUMENT_VARIABLES} | stored.sizes
        known = {name: np.int32(number) for name, number in numbers.items()} | stored.arrays
        absent = {"values": not self.variables["weighted"], "order": not self.variables["permuted"]}
        if (buffer := FORMATS[spec.file.format.name].values_in) and self.variables["weighted"]:
            size = int(self.space(spec).variables["stored_bytes" if spec.names("stored_bytes") else "value_bytes"])
            values, places = self._device_matrix.array("values", self.case.dtype), stored.arrays.get("places")
            known[buffer] = placed(self.device, values, size, places, stored.slot_count)
        for name in spec.file.arguments:
            if name not in (*known, *stored.workspace_bytes, *spec.file.workspace):
                known[name] = np.uint64(0) if absent.get(name) else self._device_matrix.array(name, self.case.dtype)
        return {name: known[name] for name in spec.file.arguments if name in known}

    def bind(self, candidate: Candidate) -> Bound:
        """Raises Unsuitable if the candidate cannot take this problem."""
        return Bound(self.device, self._program(candidate))

    def _program(self, candidate: Candidate) -> Program:
        if candidate.is_composite:
            composite = self.operation.composite(self._subject, self.case, candidate.is_vendors)
            assert composite
            return self._composite_program(composite, candidate.steps())
        if candidate.is_vendors and self._device_matrix:
            return vendor_program(self._device_matrix, self.case, candidate.kernel)
        if candidate.is_vendors:
            space = self.space(self.specs[0])
            own = partial(self.bind, Candidate(space.spec.name, space.default()))
            return gemm_program(self.device, space, self._slots, own)
        (spec,), configuration = self.specs_of(candidate), candidate.parameters
        if not (space := self.space(spec)).holds(spec.file.restrictions, configuration):
            raise Unsuitable(f"{configuration} does not meet the restrictions of {spec.name} here")
        if not self._device_matrix:
            return self.array_program(configuration)
        use = (spec.file.format.name, self.case.dtype, space.settings(configuration), spec.file.arguments)
        return self.kernel_program(spec, configuration, self._device_matrix.kept_format(*use))

    def _composite_program(self, composite: Composite, candidates: Mapping[str, Candidate]) -> Program:
        programs = [self._of(step, step.case)._program(candidates[name]) for name, step in composite.steps.items()]
        return composite_program(self.device, composite, programs, self._slots)

    def array_program(self, configuration: Configuration) -> Program:
        return array_program(self.device, self.space(self.specs[0]), configuration, self._slots)

    def kernel_program(self, spec: Spec[Any], configuration: Configuration, stored: Stored) -> Program:
        """Returns the program of one sparse kernel. `stored` must be in long-lived memory."""
        own = {"values": self.device_matrix.array("values", "float32")} if self.case.passes_own_values else {}
        given = self.arguments(spec, stored), self._slots, own, self._overlaps(spec)
        return sparse_program(self.device, self.space(spec), configuration, stored, *given)

    def _overlaps(self, spec: Spec[Any]) -> bool:
        return always_overlaps(self.device, spec, self.case, self.matrix.nnz)

    def source_of(self, candidate: Candidate) -> str:
        """The text that `bind` compiles for one of our sparse kernels."""
        (spec,) = self.specs_of(candidate)
        source = self.space(spec).source(candidate.parameters)
        return waiting_source(source) if self._overlaps(spec) else source

    @property
    def _slots(self) -> dict[str, str]:
        return self.operation.coded_slots(self.case)
