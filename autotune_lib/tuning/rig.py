"""What the observers of one `tune_kernel` call share: the operands, the launches, and the trial that they fill in."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from autotune_lib.gpu.timing import Launch
from autotune_lib.matrix.formats.stored import Stored
from autotune_lib.ops.guard_bands import Guarded, banded_workspaces
from autotune_lib.ops.sample import Sample, launch_values
from autotune_lib.programs.problem import Problem
from autotune_lib.specs.space import Configuration, Space
from autotune_lib.specs.steps import derived_arguments, steps_of
from autotune_lib.tuning.backends import Backend
from autotune_lib.tuning.in_place import repeatable
from autotune_lib.tuning.journal import Journal
from autotune_lib.tuning.results import Trial
from autotune_lib.tuning.samples import SampleOf


class Rig:
    def __init__(
        self, problem: Problem, space: Space[Any], stored: Stored, journal: Journal, sample_of: SampleOf, backend: str
    ) -> None:
        self._problem, self._stored, self._sample_of, self.backend_name = problem, stored, sample_of, backend
        self.device, self.space, self._journal = problem.device, space, journal
        self._arguments = problem.arguments(space.spec, stored)
        self._workspaces: dict[str, Any] = {}
        self._workspace_bands: dict[str, Guarded] = {}
        self._sample: Sample | None = None
        self.trial: Trial | None = None

    def use(self, backend: Any) -> None:
        self.backend = Backend(backend, self.backend_name, self.device, self._load)

    @property
    def current(self) -> Trial:
        assert self.trial is not None
        return self.trial

    @property
    def sample(self) -> Sample:
        assert self._sample
        return self._sample.with_bands(self._workspace_bands.values())

    def begin(self, configuration: Configuration) -> None:
        """Kernel Tuner may come back to a configuration, which is then not measured again."""
        self.trial = None  # so that a failing reference is not put down to a configuration
        if not (self._sample and self._problem.has_matrix):
            self._sample = self._guarded(self._sample_of(configuration))
        self.trial = self._journal.begin(self.space.spec, configuration)

    def finish(self) -> None:
        if self._journal.get(self.space.spec, self.current.parameters) is None:
            self._journal.add(self.space.spec, self.current)
        self.trial = None

    def restore(self) -> None:
        """Puts back any input that the last configuration has changed."""
        if self._sample:
            self.sample.poison_outputs()

    def reset(self) -> None:
        self.restore()
        self.backend.repeated = None
        for workspace in self._workspaces.values():  # a wrong kernel may have left it dirty
            workspace.fill(0)
        self.device.synchronize()

    @property
    def launch(self) -> Launch:
        """For timing, on the back end's own stream, once the configuration has run."""
        return repeatable(self._problem, self.sample, lambda _: self.backend.launch())

    def second_mistake(self) -> str | None:
        """Only a repeated launch shows a kernel that leaves its workspace dirty."""
        self.restore()
        self.device.synchronize()
        self.backend.launch()
        self.device.synchronize()
        return self.sample.mistake()

    @property
    def _is_trusted(self) -> bool:
        """Our sparse kernels are tested under a sanitizer, and their arrays are too large to copy for each trial."""
        return self._problem.has_matrix and self.space.spec.is_shipped

    def _guarded(self, sample: Sample) -> Sample:
        """A user's sparse kernel gets copies of its own, or it could spoil what the other kernels read."""
        if self._is_trusted or not self._problem.has_matrix:
            return sample
        bands = {
            name: Guarded(f"A.{name}", each)
            for name, each in self._arguments.items()
            if not isinstance(each, np.generic)
        }
        self._arguments |= {name: each.array for name, each in bands.items()}
        sample = sample.banded(self._problem.operation.slots).with_bands(bands.values())
        return sample.guarding({f"A.{name}": each.array for name, each in bands.items()})

    def _make_workspaces(self, sizes_bytes: dict[str, int]) -> None:
        if not self._is_trusted:
            self._workspace_bands = banded_workspaces(self.device.xp, sizes_bytes)
            self._workspaces = {name: each.array for name, each in self._workspace_bands.items()}
        for name, size in sizes_bytes.items():
            if name not in self._workspaces or self._workspaces[name].size < size:
                self._workspaces[name] = self.device.zeros(size)

    def _load(self) -> Callable[[], None]:
        problem, space, configuration = self._problem, self.space, self.current.parameters
        operands, slots, stored = self.sample.operands, problem.operation.slots, self._stored
        self._make_workspaces(stored.workspace_bytes | space.workspace_bytes(configuration, stored.sizes))
        if space.spec.file.is_c or space.spec.file.has_control_flow:
            launch = problem.array_program(configuration).with_workspace(self._workspaces)
            return partial(launch, self.backend.stream, *launch_values(self.device, operands))
        named = self._arguments | derived_arguments(space, configuration) | self._workspaces
        steps = steps_of(space, configuration, stored.sizes)

        def arguments(step: int) -> Sequence[Any]:
            return [
                named[each] if isinstance(each, str) else operands[each] for each in space.spec.signature(slots, step)
            ]

        constants = {symbol: operands[slots.index(name)] for name, symbol in space.spec.file.in_constant_memory.items()}
        return self.backend.launches(steps, list(map(arguments, range(len(steps)))), constants)
