"""Checks parameters of a user's kernel on plain arrays at sizes, or with a source, that tuning has not seen."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property, partial

from autotune_lib.forked import deadline, in_a_child
from autotune_lib.matrix.formats.stored import Unsuitable
from autotune_lib.ops.array_samples import ArraySamples, WrongDefault
from autotune_lib.ops.guard_bands import banded_workspaces
from autotune_lib.ops.sample import Sample, launch_values
from autotune_lib.programs.problem import Problem
from autotune_lib.specs.space import Configuration

# A launch counts as hung after 3 s plus 20 times the time that the default or the reference took.
_LEAST_PATIENCE_S, _MOST_SLOWDOWN = 3, 20


class CannotCheck(Exception):
    """The spec gives no inputs or no results for these sizes, or there is no memory for them."""


def _prepared(problem: Problem, configuration: Configuration, sample: Sample) -> tuple[Callable[[], None], Sample]:
    """Returns a function that launches and waits, and the sample with the workspaces' guard bands added."""
    device, program = problem.device, problem.array_program(configuration)
    workspaces = banded_workspaces(device.xp, dict(program.buffers))
    launch = program.with_workspace({name: each.array for name, each in workspaces.items()})

    def run() -> None:
        launch(device.stream, *launch_values(device, sample.operands))
        device.wait_for(device.stream)

    return run, sample.with_bands(workspaces.values())


def launched(problem: Problem, configuration: Configuration, sample: Sample) -> Sample:
    """Runs a configuration once, inside `device.setup`. Returns the sample with the workspaces' guard bands added."""
    run, sample = _prepared(problem, configuration, sample)
    run()
    return sample


class ParameterCheck:
    """Compares a configuration's results with the default's, on inputs as in tuning. Use it inside `device.setup`.

    The reference may be very slow at these sizes, so it runs only if the two differ, or the default is of no use.
    """

    def __init__(self, problem: Problem, default: Configuration, is_default_sound: bool) -> None:
        self._problem, self._default, self._file = problem, default, problem.specs[0].file
        self._has_reference = not self._file.unreferenced
        self._asks_default = not self._has_reference or (is_default_sound and not self._file.shaping)
        self._patience_s: float = _LEAST_PATIENCE_S

    def mistake(self, configuration: Configuration) -> str | None:
        """Returns what is wrong with the configuration's results, or None.

        Raises CannotCheck if no check is possible, and Unsuitable if the configuration cannot be launched.
        """
        found: str | CannotCheck | None = None
        for by_default in [True] * self._asks_default + [False] * self._has_reference:
            started = time.perf_counter()
            try:
                sample = (self._by_default if by_default else self._by_reference).of(configuration)
            except WrongDefault as error:
                found = str(error)
            except (ValueError, MemoryError, Unsuitable) as error:
                found = found if isinstance(found, str) else CannotCheck(error)
            else:
                if by_default and configuration == self._default:
                    return None
                self._patience_s += _MOST_SLOWDOWN * (time.perf_counter() - started)
                if not (found := self._mistake_on(sample, configuration)):
                    return None
            self._asks_default = not self._has_reference  # after a difference, the default is in doubt too
        if isinstance(found, CannotCheck):
            raise found
        return found

    def _mistake_on(self, sample: Sample, configuration: Configuration) -> str | None:
        """Launches twice, to expose a dirty workspace. A kernel in C runs in a child process, in case it crashes."""
        run, sample = _prepared(self._problem, configuration, sample)

        def after_two_launches(limit: Callable[[], AbstractContextManager[None]]) -> str:
            for when in ("", "when launched again, "):
                sample.poison_outputs()
                with limit():
                    run()
                if mistake := sample.mistake():
                    return when + mistake
            return ""

        if not self._file.is_c:
            return after_two_launches(nullcontext) or None
        try:
            found = in_a_child(partial(after_two_launches, partial(deadline, self._patience_s)))
        except OSError as error:
            raise CannotCheck(error) from None
        return "it crashes or hangs" if found is None else found or None

    @cached_property
    def _by_default(self) -> ArraySamples:
        return self._samples(by_default=True)

    @cached_property
    def _by_reference(self) -> ArraySamples:
        return self._samples(by_default=False)

    def _samples(self, by_default: bool) -> ArraySamples:
        problem, run = self._problem, partial(launched, self._problem)
        space = problem.space(problem.specs[0])
        return ArraySamples(space, problem.operation.slots, problem.device.xp, self._default, run, by_default)
