"""One kernel of a solve, which climbs the same ladder as ordinary calls. In a planned solve it never changes."""

from concurrent.futures import Future
from functools import lru_cache
from typing import Any, NamedTuple

from autotune_lib.gpu.device import Device
from autotune_lib.ops.case import Case
from autotune_lib.programs.bound import Bound
from autotune_lib.programs.builders import fusing
from autotune_lib.programs.overlap import overlapped, waiting_unit
from autotune_lib.programs.program import Program
from autotune_lib.runtime.ladder import LEAST_CALL_US
from autotune_lib.runtime.planning import ladder_for
from autotune_lib.runtime.state import MatrixState
from autotune_lib.selection.background import later
from autotune_lib.selection.choice import Choice
from autotune_lib.selection.cost_model import LAUNCH_US
from autotune_lib.selection.options import current_options
from autotune_lib.specs.steps import Unit

_LARGE_US = 50  # with longer products, the host keeps up without a CUDA graph, and compressing values soon pays
_GAIN = 1 / 3  # the share of a product's time that a better kernel tends to save
Forms = dict[int, Program | None]  # by the `ending` that `fusing` takes. None if the kernel has no such form


class Setting(NamedTuple):
    """Where and how a solve's kernels are bound."""

    device: Device
    stream: int
    systems: int
    is_planned: bool


@lru_cache(maxsize=256)
def _compiling(device: Device, unit: Unit) -> Future[Any]:
    return later(device.compile, *unit)


def _has_succeeded(future: Future[Any]) -> bool:
    return future.done() and not future.cancelled() and not future.exception()


class ServedKernel:
    def __init__(self, state: MatrixState, case: Case, setting: Setting, product_us: float, endings: set[int]) -> None:
        """`endings` are the forms that are needed beside the plain one."""
        (device, stream, _, is_planned), options = setting, current_options()
        self._device, self.is_large = device, product_us > _LARGE_US
        ladder = ladder_for(state, device, case, options, stream, is_planned, self.is_large)
        ladder.chooser.endings |= endings
        # In a graph a launch costs the host nothing, and no kernel can gain the time that it takes to start.
        self._call_share = (product_us - LAUNCH_US) / max(LEAST_CALL_US, product_us)
        self._endings, self._must_keep_bits = endings | {0}, is_planned or options.deterministic
        self._program: Program | None = None  # what `_forms` was made from
        self._awaited: list[Future[Any]] = []
        if is_planned:
            ladder.catch_up(stream)
            # A plan must give the same bits on every call, which the vendor's kernels may not.
            if ladder.serving[0].candidate.is_vendors:
                strict = options._replace(deterministic=True, objective="time")
                ladder = ladder_for(state, device, case, strict, stream, is_planned)
        self._ladder, self._fixed = ladder, ladder.serving if is_planned else None
        if is_planned:  # so that its first call compiles nothing
            self.forms()

    @property
    def serving(self) -> tuple[Choice, Bound]:
        return self._fixed or self._ladder.serving

    def forms(self) -> Forms:
        """Returns the same object for as long as the kernel does not change.

        A small kernel switches to forms whose launches overlap, once another thread has compiled them.
        """
        if (program := self.serving[1].program) is not self._program:
            self._program, self._forms = program, {ending: fusing(program, ending) for ending in self._endings}
            units = () if self.is_large else (each and waiting_unit(each) for each in self._forms.values())
            self._awaited = [_compiling(self._device, unit) for unit in units if unit]
        if self._awaited and (self._must_keep_bits or all(map(_has_succeeded, self._awaited))):
            self._forms, self._awaited = {n: each and overlapped(each) for n, each in self._forms.items()}, []
        return self._forms

    def expect(self, stream: int, launches: float) -> None:
        """Tells the ladder roughly how many launches are left, so that it can climb before they have run."""
        if not self._fixed:
            self._ladder.expect(stream, launches * self._call_share * _GAIN, self.is_large and launches > 0)

    def count(self, launches: float) -> None:
        if not self._fixed:
            self._ladder.count(launches * self._call_share)
