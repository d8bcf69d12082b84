"""An operator's steps as launches, with the vectors between them."""

import threading
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from autotune_lib.gpu.aligned import in_one_block
from autotune_lib.gpu.device import Device
from autotune_lib.gpu.kernel import Geometry
from autotune_lib.gpu.launcher import launcher
from autotune_lib.matrix.dtypes import BYTES
from autotune_lib.ops import OPERATIONS
from autotune_lib.ops.sparse import Request
from autotune_lib.programs.bound import Bound
from autotune_lib.programs.builders import COMBINING
from autotune_lib.programs.overlap import function_of, with_wait
from autotune_lib.programs.program import Call, Launch, Program, RoutineNode, replayable
from autotune_lib.programs.setup_kernels import C_TYPES, THREADS, setup_unit
from autotune_lib.runtime.state import MatrixState
from autotune_lib.selection.cost_model import LAUNCH_US, unformatted_us
from autotune_lib.selection.options import current_options
from autotune_lib.solvers.served import Forms, ServedKernel, Setting
from autotune_lib.solvers.steps import DenseProduct, Product, Scaling, Step, Vector

_MEASURE, _ENTER, _LEAVE, _DENSE = range(4)
_MOST_SHORT_STEPS, _BLOCKS_EACH, _MOST_OVERLAPPING, _WARP = 4, 8, 2**20, 32
_Key = tuple[MatrixState, str]  # a matrix, and the dtype of its product


def declarations(source: str, target: str) -> str:
    return f"using source_t = {C_TYPES[source]};\nusing target_t = {C_TYPES[target]};"


def _key(step: Product) -> _Key:
    return step.matrix, step.source.dtype


class OperatorLaunches:
    """One workspace, which only one stream may use at a time. It must outlast its launches."""

    def __init__(self, device: Device, steps: Sequence[Step], systems: int, forms: Mapping[_Key, Forms]) -> None:
        self._device, self._systems, self.forms, self._steps = device, systems, forms, steps
        self._source, self._target, self._lock = steps[0].source, steps[-1].target, threading.Lock()
        self._products: dict[tuple[_Key, int], Launch | None] = {}
        self._between: dict[tuple[int, int, str, str], Launch] = {}
        self._addresses: dict[Vector, int] = {}
        self._graph: Launch | None = None
        self._has_graph = is_long(steps) and not any(self._source in _read(step) for step in steps[1:-1])
        if steps[1:]:
            sizes = [step.target.rows * systems * BYTES[step.target.dtype] for step in steps[:-1]]
            with device.setup():
                self._memory = in_one_block(device.zeros, [max(1, size) for size in [*sizes, 8 * systems]])
            *addresses, self._exponents = map(device.address, self._memory)
            self._addresses = {step.target: address for step, address in zip(steps, addresses, strict=False)}

    def calls(self, x: int, y: int, may_replay: bool = True) -> list[Call]:
        """The launches of y = operator @ x. A long operator's inner steps are one CUDA graph."""
        first, inner, last = self._steps[0], self._steps[1:-1], self._steps[-1]
        addresses = self._addresses | {self._source: x, self._target: y}
        if not (may_replay and self._has_graph):
            return [call for step in self._steps for call in self._calls_of(step, addresses)]
        if not self._graph:
            self._graph = replayable(self._device, [call for step in inner for call in self._calls_of(step, addresses)])
        return [*self._calls_of(first, addresses), (self._graph, ()), *self._calls_of(last, addresses)]

    def with_inner_products(self, x: int, y: int, partner: int, sums: int, count: int) -> list[Call] | None:
        """The same launches, the last of which also sums inner products. None if that one cannot."""
        *others, last = self._steps
        if is_long(self._steps) or not (isinstance(last, Product) and last.is_plain):
            return None
        if not (fused := self._product(last, count)):
            return None
        addresses = self._addresses | {self._source: x}
        calls = [call for step in others for call in self._calls_of(step, addresses)]
        return [*calls, (fused, (addresses[last.source], y, partner, sums))]

    def __call__(self, stream: int, x: int, y: int) -> None:
        with self._lock, self._device.current():
            for launch, operands in self.calls(x, y, not self._device.is_capturing(stream)):
                launch(stream, *operands)

    def _product(self, step: Product, ending: int) -> Launch | None:
        if (key := (_key(step), ending)) not in self._products:
            program = self.forms[key[0]].get(ending)
            self._products[key] = program.with_workspace() if program else None
        return self._products[key]

    def _calls_of(self, step: Step, addresses: Mapping[Vector, int]) -> Iterator[Call]:
        x, y = addresses[step.source], addresses[step.target]
        if isinstance(step, DenseProduct):
            yield self._between_products(_DENSE, step), (self._device.address(step.matrix), 0, x, y, 1, 0, 0, 0, 0)
            return
        addends = [each for factor, vector in step.addends for each in (addresses[vector], factor)]
        addends += [0] * (4 - len(addends))
        if isinstance(step, Scaling):
            inner = step.target if step.is_entry else step.source
            arrays = self._device.address(step.scales), self._exponents * (inner.dtype == "float32"), x, y
            stages = ([_MEASURE, _ENTER] if arrays[1] else [_ENTER]) if step.is_entry else [_LEAVE]
            yield from ((self._between_products(stage, step), (*arrays, step.factor, *addends)) for stage in stages)
        elif not step.is_plain and (combining := self._product(step, COMBINING)):
            yield combining, (x, y, step.factor, *addends)
        else:
            row_bytes, plain = self._systems * BYTES[step.source.dtype], self._product(step, 0)
            assert plain
            yield plain, (x, y, 1.0, 0.0) if self._systems == 1 else (x, 0, y, row_bytes, row_bytes)
            if not step.is_plain:
                yield self._between_products(_LEAVE, step), (0, 0, y, y, step.factor, *addends)

    def _between_products(self, stage: int, step: Step) -> Launch:
        device, rows, dtypes = self._device, step.target.rows, (step.source.dtype, step.target.dtype)
        if (key := (stage, rows, *dtypes)) not in self._between:
            unit = with_wait(setup_unit("between_products", declarations(*dtypes)))
            threads = rows * self._systems * (_WARP if stage == _DENSE else 1)
            function = function_of(device, unit, overlaps=threads <= _MOST_OVERLAPPING)
            geometry = Geometry(min(threads // THREADS + 1, _BLOCKS_EACH * device.gpu.multiprocessors), THREADS)
            sizes = list(map(np.int32, (stage, rows, self._systems)))
            self._between[key] = launcher(device, function, geometry, sizes, "QQQQdQdQd")
        return self._between[key]


def _read(step: Step) -> list[Vector]:
    return [step.source, *(vector for _, vector in getattr(step, "addends", ()))]


def is_long(steps: Sequence[Step]) -> bool:
    """Whether the operator takes so many launches that a solve should run no step past its end."""
    return len(steps) > _MOST_SHORT_STEPS


class OperatorKernels:
    """The kernels of an operator's products. Several solves may share them, each with a workspace of its own."""

    def __init__(
        self, steps: Sequence[Step], setting: Setting, inner_products: set[int], is_recorded: bool = True
    ) -> None:
        """`inner_products` are the numbers of them that a solve would like the last product to sum.

        The product of a solve's own matrix is not recorded, since the record of the solve stands for it.
        """
        self._steps, self._device, self._systems, self.is_long = steps, setting.device, setting.systems, is_long(steps)
        products = [step for step in steps if isinstance(step, Product)]
        self._uses, self._kernels = Counter(map(_key, products)), dict[_Key, ServedKernel]()
        self.time_us, operation = LAUNCH_US * (len(steps) - len(products)), "spmv" if setting.systems == 1 else "spmm"
        for key, uses in self._uses.items():
            state, request = key[0], Request(key[1], setting.systems)
            own = [step for step in products if _key(step) == key]
            endings = {COMBINING for step in own if not step.is_plain}
            if own[-1] is steps[-1] and own[-1].is_plain and not self.is_long:
                endings |= inner_products
            if is_recorded:
                state.log(operation, request, current_options())
            case = OPERATIONS[operation].case(state.matrix, request)
            product_us = unformatted_us(case, state.matrix, setting.device.gpu)
            self._kernels[key] = ServedKernel(state, case, setting, product_us, endings)
            self.time_us += uses * product_us
        self._forms: dict[_Key, Forms] = {}
        self._idle: list[OperatorLaunches] = []
        self._bound: tuple[object, Bound] | None = None

    def forms(self) -> Mapping[_Key, Forms]:
        """Returns the same object for as long as no kernel changes."""
        if (forms := {key: kernel.forms() for key, kernel in self._kernels.items()}) != self._forms:
            self._forms = forms
        return self._forms

    def launches(self, present: OperatorLaunches | None) -> OperatorLaunches:
        """Returns `present` if its kernels still serve, and else another workspace."""
        forms = self.forms()
        while not (present and present.forms is forms):
            try:
                present = self._idle.pop()
            except IndexError:
                return OperatorLaunches(self._device, self._steps, self._systems, forms)
        return present

    def release(self, launches: OperatorLaunches) -> None:
        """Keeps a workspace whose launches have ended for the next solve."""
        self._idle.append(launches)

    def expect(self, stream: int, times: float) -> None:
        for key, kernel in self._kernels.items():
            kernel.expect(stream, times * self._uses[key])

    def count(self, times: float) -> None:
        for key, kernel in self._kernels.items():
            kernel.count(times * self._uses[key])

    def apply(self, stream: int, x: int, y: int) -> None:
        """y = operator @ x outside a solve, on any stream."""
        if not self._device.is_capturing(stream):
            self.count(1)
            self.expect(stream, 0)
        if not (known := self._bound) or known[0] is not self.forms():
            prepare = partial(OperatorLaunches, self._device, self._steps, self._systems, forms := self.forms())
            program = Program(self._device, {"x": "Q", "y": "Q"}, [RoutineNode(prepare, ["x", "y"])])
            known = self._bound = forms, Bound(self._device, program, is_lazy=True)
        known[1](stream, x, y)
