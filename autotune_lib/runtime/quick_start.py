"""Starts a one-off matrix on the general kernel, and chooses properly only if its calls go on."""

from collections.abc import Callable
from threading import Lock
from typing import Any

from autotune_lib.gpu.bound import Bound
from autotune_lib.gpu.device import Device
from autotune_lib.matrix.csr import Csr
from autotune_lib.ops.case import Case
from autotune_lib.ops.operation import Candidate
from autotune_lib.ops.quick import QUICK_KERNELS
from autotune_lib.runtime import one_offs
from autotune_lib.runtime.explanation import Explanation
from autotune_lib.runtime.options import Options
from autotune_lib.runtime.schedule import Schedule
from autotune_lib.runtime.workload import Choice

_WHY = "the last matrices of this size were used only briefly, so this one starts with the least set-up"


def is_quick(case: Case, matrix: Csr, options: Options) -> bool:
    is_possible = case.op in QUICK_KERNELS and one_offs.is_small(matrix.nnz) and one_offs.may_rush(options)
    return is_possible and one_offs.is_under_way(case, matrix)


class QuickStart:
    """`choose` takes a stream, and gives what the matrix would have started with otherwise."""

    def __init__(
        self, device: Device, candidate: Candidate, bound: Bound, choose: Callable[[int], Choice | Schedule]
    ) -> None:
        self._device, self._choose, self._lock = device, choose, Lock()
        self._now: Choice | Schedule = Choice(
            Explanation(candidate.kernel, candidate.parameters, "default", _WHY), bound
        )
        self._run: Callable[..., None] = bound.__call__
        self._calls, self._is_settled = 0, False

    @property
    def choice(self) -> Choice:
        return self._now if isinstance(self._now, Choice) else self._now.choice

    def settle(self, stream: int) -> None:
        with self._lock:
            if not self._is_settled and not self._device.is_capturing(stream):
                now = self._now = self._choose(stream)
                self._run = now.bound.__call__ if isinstance(now, Choice) else now.__call__
                self._is_settled = True

    def __call__(self, stream: int, *operands: Any) -> None:
        if not self._is_settled:
            self._calls += 1
            if self._calls >= one_offs.REUSED_CALLS:
                self.settle(stream)
        self._run(stream, *operands)
