"""Runs a step as it is, and notes whatever a replay could not repeat."""

import cProfile
import random
import sys
from collections.abc import Callable
from functools import partial
from types import CodeType, FrameType
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.parameter import is_lazy
from torch.optim.lr_scheduler import LRScheduler
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from autotune_lib.gpu.arrays import HOST, library_of
from autotune_lib.integrations.graphed.arguments import Arguments, Reads, pooled_rows, recording
from autotune_lib.integrations.graphed.library_state import VALUES
from autotune_lib.integrations.graphed.lines import callers, is_library, module_of, present_line
from autotune_lib.integrations.graphed.masking import mask_in, pooling_by, scatter
from autotune_lib.integrations.graphed.python_state import STEPPERS
from autotune_lib.integrations.graphed.step_code import Code
from autotune_lib.integrations.graphed.steppers import is_torchs_optimizer
from autotune_lib.integrations.torch.capturing import rehearsing
from autotune_lib.integrations.torch.functions import PASSING_ON, name_of, storage_of, tensors_in, written_by
from autotune_lib.integrations.torch.overrides import as_called
from autotune_lib.integrations.torch.tensors import gpu_of

# Others that wait for the GPU are found when the capture fails.
_READING = {
    *("item", "tolist", "numpy", "cpu", "equal", "allclose", "is_nonzero", "__array__", "__contains__"),
    *("__bool__", "__int__", "__float__", "__complex__", "__index__", "__format__", "__repr__"),
}
_OF_UNKNOWN_SIZE = {"nonzero", "argwhere", "unique", "unique_consecutive", "masked_select", "bincount"}
_EXPORTING = {"__dlpack__", "__cuda_array_interface__", "data_ptr"}
_SCHEDULED = ("param_groups", "get_last_lr", "get_lr", "_last_lr", "best", "num_bad_epochs", "cooldown_counter")
_OUTSIDE = {"time", "posix", "io", "_io"}  # the modules of built-in functions that reach outside Python
_CALLING_BACK = tuple(
    f"autotune_lib.integrations.{name}"
    for name in ("graphed", "pyg.accelerated", "pyg.attentions", "pyg.convolutions", "pyg.fused")
)
UNKNOWN_SIZE = "makes a tensor whose size depends on the data, and so waits for the GPU"


def _is_skipped(code: CodeType, module: str) -> bool:
    """Whether a call runs none of the step's own code: an import, or this library's work, with all that it loads."""
    if module.startswith("autotune_lib."):
        calls_back = module.startswith(_CALLING_BACK) or code in PASSING_ON
        return code.co_name in ("_note", "_obstacle") or not calls_back
    return code.co_name == "_find_and_load"


def _stepper_of(frame: FrameType) -> Any:
    """The optimizer or scheduler whose `step` this is, if any. A patch around one of torch's is the step's own code."""
    if frame.f_code.co_name != "step" or not isinstance(stepper := frame.f_locals.get("self"), STEPPERS):
        return None
    return None if is_torchs_optimizer(stepper) and not is_library(frame.f_globals) else stepper


def _draws() -> tuple[Any, ...]:
    _, words, *rest = np.random.get_state()
    return random.getstate(), np.asarray(words).tobytes(), rest


def profiler_restorer() -> Callable[[], None] | None:
    """Watching takes Python's profiling hook. Returns what gives it back, or None if only C code could."""
    if isinstance(profiler := sys.getprofile(), cProfile.Profile):
        return profiler.enable
    return partial(sys.setprofile, profiler) if profiler is None or callable(profiler) else None


class Observation(TorchFunctionMode):
    """`why_not` is the first thing that stands in the way of a replay."""

    may_miss_messages = True

    def __init__(self, code: Code, arguments: Arguments) -> None:
        super().__init__()
        self._code, self._arguments, self.why_not = code, arguments, ""
        self._inputs = [*tensors_in(arguments.tensors, [own["_mapping"] for own in arguments.stores])]
        self._storages = set(map(storage_of, self._inputs))
        self.place: torch.device | None = None
        self.lengths: set[int] = set()  # of all the tensors' axes
        self.leaves: dict[int, Tensor] = {}  # the parameters, which may get a gradient
        self.steppers: dict[int, Any] = {}  # the optimizers and schedulers that take a step
        self.masks: list[tuple[Tensor, str]] = []  # each boolean index, and its line
        self.why_unpadded = ""
        self.has_backward = self.counts_graphs = False
        self._moved: set[int] = set()
        self._stream: int | None = None
        self._skipped: FrameType | None = None  # the call whose Python is not being watched
        self._stepper: Any = None  # the optimizer or scheduler that is at work, whose tensors are not watched either

    def run(self, step: Callable[..., Any], reads: Reads, restore_profiler: Callable[[], None]) -> Any:
        (args, kwargs), draws = self._arguments.given, _draws()
        self._code.latest.clear()
        # Compiled code would hide what it reads, and another thread's backward pass what that runs.
        with (
            torch.compiler.set_stance("force_eager"),
            torch.autograd.set_multithreading_enabled(False),
            recording(self._arguments, reads) as changes,
            rehearsing(),
            pooling_by(self._pooled),
            self,
        ):
            sys.setprofile(self._event)
            try:
                result = step(*args, **kwargs)
            finally:
                if sys.getprofile() == self._event:
                    restore_profiler()
                else:
                    self._refuse("starts or stops a profiler, which hides what it does", "the step")
        for name, old, new in changes:
            if id(old) not in self._moved and (type(old) is not type(new) or _differ(old, new)):
                self._refuse(f"changes the batch's `{name}`", self._code.line_of(name))
        if any(isinstance(each, LRScheduler) for each in self.steppers.values()):
            for name in filter(self._code.lines.__contains__, _SCHEDULED):
                self._refuse(f"reads `{name}`, which a scheduler changes inside the step", self._code.line_of(name))
        if _draws() != draws:
            self._refuse("draws a random number on the host", self._code.line_of("random"))
        if self.place is None:
            self.why_not = "the step's tensors are not on a GPU"
        for each in tree_leaves(result):
            if not isinstance(each, (Tensor, *VALUES)):
                self._refuse(f"returns a {type(each).__name__}, and not only tensors and numbers", "the step")
            elif isinstance(each, Tensor) and each.requires_grad and not self.has_backward:
                self._refuse("returns a tensor that requires a gradient, and runs no backward pass", "the step")
        return result

    @property
    def moves_its_inputs(self) -> bool:
        """Whether all that the step does with its tensors on the host is to move them to the GPU."""
        left = [each for each in self._inputs if gpu_of(each.device) == HOST and id(each) not in self._moved]
        return bool(self._moved) and not left and not self.why_not

    def _refuse(self, what: str, line: str = "") -> None:
        self.why_not = self.why_not or f"{line or present_line()} {what}"

    def _event(self, frame: FrameType, event: str, called: Any) -> None:
        if self._skipped:
            if event == "return" and frame is self._skipped:
                self._skipped = self._stepper = None
            elif event == "call" and is_torchs_optimizer(self._stepper):
                self._note_in_optimizer(frame)
        elif event == "call":
            if (stepper := _stepper_of(frame)) is not None:
                self.steppers[id(stepper)], self._skipped, self._stepper = stepper, frame, stepper
                if is_torchs_optimizer(stepper):
                    self._note_in_optimizer(frame)
                if frame.f_locals.get("closure") is not None:
                    self._refuse("gives the optimizer a closure")
            elif _is_skipped(frame.f_code, module_of(frame)):
                self._skipped = frame
            else:
                self._code.add(frame)
                if frame.f_code.co_name in ("manual_seed", "manual_seed_all") and module_of(frame).startswith("torch"):
                    self._refuse("sets torch's seed")
        elif event == "c_call":
            owner = called.__self__ if isinstance(called.__self__, type) else type(called.__self__)
            name, module = called.__name__, called.__module__ or owner.__module__
            self._code.add_built_in(frame, name)
            is_outside = called is print or module in _OUTSIDE or name in ("now", "utcnow", "today")
            is_in_any_code = name == "urandom" or (name == "write" and module_of(frame) == "logging")
            if is_in_any_code or (is_outside and not is_library(frame.f_globals)):
                self._refuse(f"calls `{called.__name__}`, which a replay would leave out")
            elif called is globals and not is_library(frame.f_globals):
                self._refuse("calls `globals`, which hides what it reads")
            elif not self.why_unpadded and called.__module__ and not is_library({"__name__": module}):
                self.why_unpadded = f"{present_line()} calls the C extension `{module}`, which could count the padding"

    def _note_in_optimizer(self, frame: FrameType) -> None:
        """One of torch's optimizers may become a part of the graph, and with it any patch of its code."""
        if module_of(frame).startswith("torch.optim."):
            self._code.add_library(frame)
        elif not is_library(frame.f_globals):
            self._code.add(frame)

    def _pooled(self, x: Tensor, index: Tensor, dim: int = 0, dim_size: Any = None, reduce: str = "sum") -> Tensor:
        if dim_size is None and self._is_members(index):
            with torch._C.DisableTorchFunction():
                self.counts_graphs, dim_size = True, pooled_rows(index)
        return scatter(x, index, dim, dim_size, reduce)

    def _is_members(self, index: Tensor) -> bool:
        return any(index is own["_mapping"].data.get("batch") for own in self._arguments.stores)

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        function, kwargs = as_called(function, args, kwargs)
        result = function(*args, **kwargs)
        if self._stepper is None:
            self._note(function, args, kwargs, result)
        return result

    def _note(self, function: Any, args: Any, kwargs: dict[str, Any], result: Any) -> None:
        name, results = name_of(function), list(tensors_in(result))
        if not (results or name in _READING or name in _EXPORTING or name in ("backward", "__setitem__")):
            return
        tensors, caller = [*tensors_in(args, kwargs), *results], next(callers())
        for each in tensors:
            self.lengths.update(() if each.is_nested or is_lazy(each) else each.shape)
            if isinstance(each, torch.nn.Parameter):
                self.leaves[id(each)] = each
        if module_of(caller).startswith("autotune_lib") and name not in _READING:
            tensors = [each for each in tensors if gpu_of(each.device) != HOST]
        elif name in _READING:
            self._refuse("reads a tensor's value on the host")
        elif name in _EXPORTING and not is_library(caller.f_globals):
            self._refuse("hands a tensor's memory to other code")
        self.has_backward |= name == "backward"
        if name in ("to", "cuda") and any(args[0] is each for each in self._inputs) and args[0].is_cpu != result.is_cpu:
            self._moved.add(id(tensors.pop(0)))
        self._note_sizes(name, args, kwargs)
        if any(storage_of(each) in self._storages for each in written_by(function, args, kwargs)):
            self._refuse("writes to one of the step's arguments")
        for each in tensors:
            self._note_place(each)

    def _note_sizes(self, name: str, args: Any, kwargs: dict[str, Any]) -> None:
        if name == "__getitem__" and (mask := mask_in(args[1])) is not None:
            self.masks.append((mask, present_line()))
            return
        is_indexing = name == "__getitem__" or (name == "__setitem__" and isinstance(args[2], Tensor))
        by_mask = is_indexing and any(each.dtype is torch.bool for each in tensors_in(args[1]))
        if by_mask or name in _OF_UNKNOWN_SIZE or (name == "where" and len(args) + len(kwargs) == 1):
            self._refuse(UNKNOWN_SIZE)

    def _note_place(self, tensor: Tensor) -> None:
        if (index := gpu_of(tensor.device)) == HOST:
            is_empty = not is_lazy(tensor) and not tensor.numel()  # as the one that a checkpoint makes
            return None if is_empty else self._refuse("works on a tensor that is not on a GPU")
        stream = library_of(tensor, "tensor").stream(index)
        if self.place is None:
            self.place, self._stream = tensor.device, stream
        elif (tensor.device, stream) != (self.place, self._stream):
            self._refuse("works on another GPU or stream than the lines before it")


def _differ(old: Any, new: Any) -> bool:
    """PyG's `to` rebuilds every list and dictionary."""
    old, new = tree_leaves(old), tree_leaves(new)
    return len(old) != len(new) or any(one is not other for one, other in zip(old, new, strict=True))
