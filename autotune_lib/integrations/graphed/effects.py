"""What a step changes, apart from the tensors that it makes."""

from typing import Any, NamedTuple

import torch
from torch import Tensor


class Effects(NamedTuple):
    place: torch.device
    tensors: list[Tensor]  # all that outlast the step, and that it can reach
    written: list[Tensor]  # those of them whose edits torch has counted
    leaves: list[Tensor]  # those that may get a gradient
    steppers: list[Any]  # the optimizers and schedulers that take a step
    modules: list[torch.nn.Module]
    modes: list[tuple[torch.nn.Module, bool]]  # the modules that it switches, each with its new `training`

    def set_modes(self, is_done: bool) -> None:
        """Sets each module's `training` to what it is after the step, or before it."""
        for module, is_training in self.modes:
            vars(module)["training"] = is_training == is_done
