"""Decides for each call of a step whether it is watched, run plainly, captured or replayed."""

import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import WRAPPER_ASSIGNMENTS, partial, update_wrapper
from operator import attrgetter
from types import MethodType
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from autotune_lib.integrations.graphed.arguments import Arguments, Reads, moved
from autotune_lib.integrations.graphed.lines import Refusal, failure
from autotune_lib.integrations.graphed.observation import Observation, profiler_restorer
from autotune_lib.integrations.graphed.python_state import PythonState
from autotune_lib.integrations.graphed.replay import Pool, Replay
from autotune_lib.integrations.graphed.slot import Slot
from autotune_lib.integrations.graphed.step_code import Code
from autotune_lib.integrations.graphed.steppers import Steppers
from autotune_lib.integrations.graphed.variant import Before, Unwatched, Variant, effects_of
from autotune_lib.integrations.torch.capturing import is_for_a_graph
from autotune_lib.integrations.torch.operator import is_traced, is_transformed
from autotune_lib.selection.options import current_options

# Watching a step takes as long as several plain ones. So it costs one credit, and each call earns a share of one.
_MOST_CREDIT, _CREDIT_EACH_CALL = 24, 1 / 128
_MOST_VARIANTS, _MOST_PINNED, _MOST_CAPTURES = 12, 4, 16
_OWN_STEPS = "_graphed_steps"
_LEARNING = "the step is new, and its first calls show whether it can be replayed"


def _settings() -> tuple[Any, ...]:
    """What torch and this library keep outside the step's Python state."""
    modes = torch.is_grad_enabled(), torch.is_inference_mode_enabled(), torch.is_anomaly_enabled()
    dtypes = torch.get_default_dtype(), torch.is_autocast_enabled("cuda"), torch.get_autocast_dtype("cuda")
    kernels = torch._C._get_deterministic_algorithms(), torch._C._get_fp32_precision_getter("cuda", "matmul")
    return modes, dtypes, kernels, current_options()


def _is_inside_another() -> bool:
    """Whether a tracer, a capture or another graphed step is to see this step's operations."""
    return is_traced() or is_transformed() or is_for_a_graph()


def _detached(result: Any) -> Any:
    """Makes a plain step's results like those of a replay."""
    return tree_map_only(Tensor, lambda each: each.detach() if each.grad_fn else each, result)


class _OwnSteps:
    """An object's graphed methods, kept among its attributes so that they end with it."""

    def __init__(self, owner: Any) -> None:
        self.owner, self.steps = owner, dict[GraphedStep, GraphedStep]()

    def __reduce__(self) -> Any:
        """A copy of the object starts without any."""
        return dict, ()


class GraphedStep:
    """Call it as the step itself. `why_not` tells why its last call was not replayed, and is empty if it was."""

    __slots__ = ("__dict__", "__weakref__", "why_not")  # or `functools.wraps` would copy its first value

    def __init__(self, step: Callable[..., Any]) -> None:
        update_wrapper(self, step, (*WRAPPER_ASSIGNMENTS, "__isabstractmethod__"), updated=())
        self._step, self.why_not, self._lock = step, "the step has not been called", threading.Lock()
        self._code, self._reads, self._steppers = Code(), Reads(), Steppers()
        self._variants: list[Variant] = []
        self._credit, self._why_watched = float(_MOST_CREDIT), _LEARNING
        self._pool: Pool | None = None
        self._moves_to: torch.device | None = None
        self._remade_by: tuple[Any, ...] = GraphedStep, (step,)

    def __get__(self, owner: Any, _: Any = None) -> Any:
        """As a method, it gives each object a graphed step of its own, which ends with that object."""
        if owner is None or isinstance(self._step, staticmethod | MethodType) or not hasattr(self._step, "__get__"):
            return self
        if not isinstance(space := getattr(owner, "__dict__", None), dict):  # a class, or an object with only slots
            return MethodType(self, owner)
        if getattr(space.get(_OWN_STEPS), "owner", None) is not owner:  # a shallow copy holds those of its original
            space[_OWN_STEPS] = _OwnSteps(owner)
        if self not in (steps := space[_OWN_STEPS].steps):
            steps[self] = GraphedStep(MethodType(self._step, owner))
            steps[self]._remade_by = GraphedStep.__get__, (self, owner)
        return steps[self]

    def __reduce__(self) -> Any:
        """A copy starts anew. A step that has taken its function's place in a module goes by that name."""
        name = getattr(self, "__qualname__", "")
        with suppress(AttributeError):
            if attrgetter(name)(sys.modules.get(self.__module__)) is self:
                return name
        return self._remade_by

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if _is_inside_another() or not self._lock.acquire(blocking=False):
            self.why_not = "the call is traced or captured, or another call of the step is under way"
            return self._step(*args, **kwargs)
        try:
            return self._call(*(moved((args, kwargs), self._moves_to) if self._moves_to else (args, kwargs)))
        finally:
            self._lock.release()

    def _arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
        (arguments := Arguments(args, kwargs, self._reads)).signature.append(_settings())
        return arguments

    def _state(self, arguments: Arguments) -> PythonState:
        roots = {"step": self._step} | {f"arguments[{place}]": each for place, each in enumerate(arguments.objects)}
        return PythonState(roots, self._code, self._steppers.is_in_graph)

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self._credit, arguments = min(_MOST_CREDIT, self._credit + _CREDIT_EACH_CALL), self._arguments(args, kwargs)
        for variant in self._variants:
            if variant.takes(arguments) and variant.state.holds():
                return self._as_variant(variant, arguments)
        if self._credit < 1:
            self.why_not = self._why_watched
            return self._step(*args, **kwargs)
        state = self._state(arguments)
        for variant in self._variants:
            if variant.takes(arguments) and not variant.state.change_in(state):
                variant.state = state
                return self._as_variant(variant, arguments)
        self.why_not = self._why_new(arguments, state)
        return self._watched(arguments, state)

    def _why_new(self, arguments: Arguments, state: PythonState) -> str:
        if not self._variants:
            return _LEARNING
        if self._variants[0].signature != arguments.signature:
            return "the step's arguments differ from earlier ones in more than their tensors' values and a batch's size"
        if path := self._variants[0].state.change_in(state):
            return f"{self._code.line_of(path)} reads `{path}`, which has changed"
        return "other parameters have a gradient than before, or a mask has changed"

    def _watched(self, arguments: Arguments, state: PythonState, is_pinned: bool = False) -> Any:
        """Runs the step plainly. If that finds nothing new and changes no Python state, it becomes a variant."""
        if not (restore_profiler := profiler_restorer()):
            self.why_not = "the step cannot be watched while a profiler records Python's calls"
            return self._step(*arguments.given[0], **arguments.given[1])
        self._credit -= 1
        known = self._code.extent, len(self._reads)
        seen, before = Observation(self._code, arguments), Before.of(state)
        result = seen.run(self._step, self._reads, restore_profiler)
        if seen.moves_its_inputs:
            self._moves_to = seen.place
        elif known == (self._code.extent, len(self._reads)):
            seen.why_not = self._add_variant(seen, arguments, state, before, is_pinned)
        self.why_not = self._why_watched = seen.why_not or self.why_not
        return _detached(result) if seen.has_backward else result

    def _add_variant(
        self, seen: Observation, arguments: Arguments, state: PythonState, before: Before, is_pinned: bool
    ) -> str:
        """Returns why the step that `seen` has watched cannot be replayed, or ""."""
        (effects := effects_of(seen, state, before)).set_modes(is_done=False)  # a replay can switch those too
        after = self._state(arguments)
        effects.set_modes(is_done=True)
        if path := state.change_in(after):
            self._credit -= 2
            return seen.why_not or f"{self._code.line_of(path)} changes `{path}`, which a replay would not"
        if (path := after.hidden) and not seen.why_not:
            seen.why_not = f"{self._code.line_of(path)} uses `{path}`, whose state cannot be followed"
        (variant := Variant(seen, arguments, after, effects, before)).is_pinned = is_pinned
        self._variants = [variant, *self._variants][:_MOST_VARIANTS]
        return variant.why_not

    def _as_variant(self, variant: Variant, arguments: Arguments) -> Any:
        try:
            if variant.why_not:
                raise Refusal(variant.why_not)
            slot = variant.slot_for(arguments) or self._new_slot(variant, arguments)
            if slot.is_warm and not slot.replay:
                self._capture(variant, slot, arguments)
        except Refusal as refusal:
            self.why_not = str(refusal)
            if isinstance(refusal, Unwatched) and sum(each.is_pinned for each in self._variants) < _MOST_PINNED:
                return self._watched(arguments, self._state(arguments), is_pinned=True)
        else:
            if slot.replay:
                self.why_not = ""
                return slot.replayed(arguments)
            self.why_not = "the step runs once on its new buffers before it is captured"
            return slot.warm_up(self._step, arguments)
        result = self._step(*arguments.given[0], **arguments.given[1])
        return _detached(result) if variant.has_backward and not variant.why_not else result

    def _new_slot(self, variant: Variant, arguments: Arguments) -> Slot:
        if self._credit < 1:
            raise Refusal("the step's inputs have changed too often for new captures to pay")
        slot = variant.new_slot(self._step, arguments)
        self._credit -= 1
        if sum(len(each.slots) for each in self._variants) > _MOST_CAPTURES:
            self._drop_all_but(variant, slot)
        return slot

    def _drop_all_but(self, variant: Variant, slot: Slot) -> None:
        """A pool gives no memory back while any of its graphs is left."""
        for each in self._variants:
            each.slots = [slot] * (each is variant)
        self._pool = slot.replay = None

    def _capture(self, variant: Variant, slot: Slot, arguments: Arguments) -> None:
        if self._pool and (self._pool.captures >= _MOST_CAPTURES or self._pool.place != variant.effects.place):
            self._drop_all_but(variant, slot)
        self._pool = self._pool or Pool(variant.effects.place)
        record = partial(Replay, pool=self._pool, effects=variant.effects, is_in_graph=self._steppers.is_in_graph)
        try:
            slot.capture(self._step, arguments, record)
        except Exception as error:
            variant.why_not, variant.slots, self._pool = failure(error, "in a CUDA graph"), [], None
            raise Refusal(variant.why_not) from None
