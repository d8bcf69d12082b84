"""A kernel on plain arrays, with all that its launches need but the call's operands."""

import threading
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from autotune_lib.gpu.device import Device
from autotune_lib.gpu.launcher import launcher, slots_of
from autotune_lib.matrix.csr import Array
from autotune_lib.matrix.formats.stored import Unsuitable
from autotune_lib.programs.bound import Launch
from autotune_lib.specs.model import ArrayFile
from autotune_lib.specs.space import Configuration, Space
from autotune_lib.specs.steps import Step, constant_bytes, derived_arguments, steps_of

_COMPLEX = {"F": np.complex64, "D": np.complex128}


class ArrayProgram:
    """A call copies its operands for constant memory, and then launches each step, on the caller's stream."""

    reorder_us = 0.0

    def __init__(
        self, device: Device, space: Space[ArrayFile], configuration: Configuration, slots: Mapping[str, str]
    ) -> None:
        """`slots` has the `struct` code of each value that a call gives."""
        self._device, self._spec, self._slots = device, space.spec, slots
        self._steps = steps_of(space, configuration, {})
        for geometry in (step.geometry for step in self._steps if not space.spec.file.is_c):
            if not geometry.fits(device.gpu):
                raise Unsuitable(f"the GPU cannot launch {geometry}")
        self._functions = [device.compile(*step.unit) for step in self._steps]
        self._derived = {text: int(value) for text, value in derived_arguments(space, configuration).items()}
        self._constant_bytes = constant_bytes(space, configuration)
        self.workspace_bytes = space.workspace_bytes(configuration, {})
        self.size_bytes = sum(self.workspace_bytes.values())

    def with_workspace(self) -> Launch:
        with self._device.setup():
            return self.launch_on({name: self._device.zeros(size) for name, size in self.workspace_bytes.items()})

    def launch_on(self, workspaces: Mapping[str, Array]) -> Launch:
        device, is_c = self._device, self._spec.file.is_c
        with device.setup():
            copies, functions = (
                self._own_copies()
                if not is_c and (self._constant_bytes or len(self._steps) > 1)
                else ([], self._functions)
            )
            known = self._derived | {name: device.address(array) for name, array in workspaces.items()}
            actions = [*copies, *(self._launch(step, function, known) for step, function in enumerate(functions))]
        if len(actions) == 1 and not workspaces:
            return actions[0]
        lock = threading.Lock()  # or two threads could mix their launches in one stream, or on the host

        def launch(stream: int, *operands: Any) -> None:
            with lock:
                for action in actions:
                    action(stream, *operands)

        vars(launch)["arrays"] = workspaces
        return launch

    def _own_copies(self) -> tuple[list[Launch], list[Any]]:
        """Constant memory and variables that pass from step to step are a module's, so each workspace has its own."""
        device, symbols, slots = self._device, self._spec.file.in_constant_memory, list(self._slots)
        by_source = {step.unit.source: function for step, function in zip(self._steps, self._functions, strict=True)}
        modules = {source: device.load_apart(function) for source, function in by_source.items()}

        def copy(target: int, slot: int, size_bytes: int, stream: int, *operands: Any) -> None:
            with device.current():
                device.copy(target, operands[slot], size_bytes, stream)

        copies: list[Launch] = [
            partial(copy, module.address(symbols[name]), slots.index(name), size_bytes)
            for module in modules.values()
            for name, size_bytes in self._constant_bytes.items()
        ]
        return copies, [modules[step.unit.source].function(step.unit.kernel) for step in self._steps]

    def _launch(self, step: int, function: Any, known: Mapping[Any, int]) -> Launch:
        slot_codes, signature = list(self._slots.values()), self._spec.signature(list(self._slots), step)
        codes = "".join(slot_codes[each] if isinstance(each, int) else "q" for each in signature)
        run = self._runner(self._steps[step], function, codes)
        as_bytes = [(place, _COMPLEX[code]) for place, code in enumerate(codes) if code in _COMPLEX]

        def launch(stream: int, *operands: Any) -> None:
            values = [known[each] if each in known else operands[each] for each in signature]  # type: ignore[index]
            for place, kind in as_bytes:
                values[place] = kind(values[place]).tobytes()
            run(stream, *values)

        return launch

    def _runner(self, step: Step, function: Any, codes: str) -> Callable[..., None]:
        if self._spec.file.is_c:
            pack = slots_of(codes).pack
            return lambda _, *values: function(pack(*values))
        if step.geometry.shared_bytes:
            self._device.allow_shared(function, step.geometry.shared_bytes)
        return launcher(self._device, function, step.geometry, [], codes)
