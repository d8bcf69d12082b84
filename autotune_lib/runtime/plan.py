"""A chosen kernel with its matrix, and what every operation's call has in common."""

from collections.abc import Callable
from typing import Any

from autotune_lib.gpu.arrays import HOST, Library, View
from autotune_lib.gpu.device import Device
from autotune_lib.ops.operation import Case
from autotune_lib.runtime.explanation import Explanation


def place(device: int) -> str:
    return "the host" if device == HOST else f"GPU {device}"


class Plan:
    """Made by `at.plan`. Calling it checks the operands and launches, and does nothing else."""

    def __init__(
        self,
        explanation: Explanation,
        case: Case,
        shape: tuple[int, int],
        device: Device | None,
        run: Callable[..., None],
    ) -> None:
        """`run` takes a stream and addresses if there is a device, and NumPy arrays if not."""
        self.explanation = explanation
        self._case, self._shape, self._device, self._run = case, shape, device, run
        self._device_index = device.gpu.index if device else HOST
        self._dtypes: set[Any] = set()  # each library's own name for the plan's dtype

    def __repr__(self) -> str:
        return f"<{self._case.op} plan, {self._case.dtype} on {place(self._device_index)}: {self.explanation.kernel}>"

    def _check(self, operand: str, library: Library, view: View, shape: tuple[int, ...]) -> None:
        if view.shape != shape:
            raise ValueError(
                f"{operand} has shape {tuple(view.shape)}: with a {self._shape[0]} x {self._shape[1]} matrix "
                f"it must be {shape}"
            )
        if view.dtype not in self._dtypes:
            if (name := library.dtype_name(view.dtype)) != self._case.dtype:
                raise TypeError(f"{operand} has dtype {name}, but the call is in {self._case.dtype}: convert it")
            self._dtypes.add(view.dtype)
        if view.device != self._device_index:
            raise ValueError(
                f"{operand} is on {place(view.device)}, but the call runs on {place(self._device_index)}: move it"
            )
