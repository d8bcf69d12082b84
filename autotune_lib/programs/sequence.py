"""The program of a spec whose launches lie in loops on the host, or depend on conditions."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import Any

from autotune_lib.gpu.device import Device
from autotune_lib.gpu.kernel import Function, Geometry
from autotune_lib.gpu.launcher import launcher
from autotune_lib.programs.overlap import function_of
from autotune_lib.programs.program import Call, Launch, Program, RoutineNode, allow_shared, check_fits, replayable
from autotune_lib.specs.array_file import ArrayFile
from autotune_lib.specs.space import Configuration, Space
from autotune_lib.specs.steps import Unit, in_order

_LEAST_REPLAYED, _MOST_LISTED = 8, 100_000  # launches. A longer call works each one out as it goes
_KEPT_GRAPHS = 4
_Listed = tuple[Launch, list[int], tuple[int, ...]]  # a launch, where its arguments are, and the numbers among them


def sequence_program(
    device: Device,
    space: Space[ArrayFile],
    configuration: Configuration,
    units: Sequence[Unit],
    slots: Mapping[str, str],
) -> Program:
    launches, buffers = space.spec.file.launch, space.workspace_bytes(configuration, {})
    functions = [function_of(device, unit, each.overlaps) for unit, each in zip(units, launches, strict=True)]
    codes = {**slots, **dict.fromkeys(buffers, "Q")}
    node = RoutineNode(partial(_Sequence, device, space, configuration, functions, codes), [*codes])
    return Program(device, slots, [node], buffers)


class _Sequence:
    """Launches one by one, and as one CUDA graph once the same operands have come again."""

    def __init__(
        self,
        device: Device,
        space: Space[ArrayFile],
        configuration: Configuration,
        functions: Sequence[Function],
        codes: Mapping[str, str],
    ) -> None:
        self._device, self._file, self._functions, self._codes = device, space.spec.file, functions, codes
        self._in_order, self._lock = partial(in_order, space, configuration), threading.Lock()
        self._launchers: dict[tuple[int, Geometry], tuple[Launch, list[int]]] = {}
        self._listed = list(islice(self._launches(), _MOST_LISTED + 1))
        self._graphs: dict[str, Callable[[int], None] | None] = {}  # by the operands. None if they came only once

    def _launches(self) -> Iterator[_Listed]:
        for step, geometry, numbers in self._in_order():
            if (step, geometry) not in self._launchers:
                self._launchers[step, geometry] = self._launcher(step, geometry, [*self._codes, *numbers])
            yield *self._launchers[step, geometry], tuple(numbers.values())

    def _launcher(self, step: int, geometry: Geometry, values: list[str]) -> tuple[Launch, list[int]]:
        device, function, names = self._device, self._functions[step], self._file.arguments_of(step)
        check_fits(device, geometry)
        allow_shared(device, function, geometry)
        codes = "".join(self._codes.get(name, "q") for name in names)
        return launcher(device, function, geometry, [], codes), list(map(values.index, names))

    def _calls(self, operands: tuple[Any, ...]) -> Iterator[Call]:
        for launch, places, numbers in self._listed if len(self._listed) <= _MOST_LISTED else self._launches():
            yield launch, [*map((operands + numbers).__getitem__, places)]

    def _graph_for(self, operands: tuple[Any, ...]) -> Callable[[int], None] | None:
        key, graph = repr(operands), None  # the text tells 0.0 from -0.0
        if key in self._graphs:
            graph = self._graphs.pop(key) or replayable(self._device, list(self._calls(operands)))
        self._graphs[key] = graph
        for oldest in list(self._graphs)[:-_KEPT_GRAPHS]:
            del self._graphs[oldest]
        return graph

    def __call__(self, stream: int, *operands: Any) -> None:
        with self._lock:
            if _LEAST_REPLAYED <= len(self._listed) <= _MOST_LISTED and not self._device.is_capturing(stream):
                with self._device.current():
                    if graph := self._graph_for(operands):
                        return graph(stream)
            for launch, values in self._calls(operands):
                launch(stream, *values)
