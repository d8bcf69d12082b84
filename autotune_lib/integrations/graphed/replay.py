"""Captures a step as CUDA graphs, and replays it."""

import gc
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from operator import attrgetter, is_
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only
from torch.utils.weak import WeakIdKeyDictionary

from autotune_lib.integrations.graphed.effects import Effects
from autotune_lib.integrations.graphed.steppers import Step, intercepted, step_in_capture

_buffers = WeakIdKeyDictionary()  # for each parameter, where every graph leaves its gradient
gradient_of = attrgetter("grad")


class Pool:
    """The memory that a step's graphs share. A replay may overwrite whatever another graph has left in it."""

    def __init__(self, place: torch.device) -> None:
        self.stream, self.handle = torch.cuda.Stream(place), torch.cuda.graph_pool_handle()
        self.place, self.captures = place, 0
        self.last_graph: Any = None  # torch would give the pool up if it had no graph left


def _buffer_of(leaf: Tensor) -> Tensor:
    known = _buffers.get(leaf)
    if known is None or (known.shape, known.dtype, known.device) != (leaf.shape, leaf.dtype, leaf.device):
        with torch.inference_mode(False):
            known = _buffers[leaf] = torch.empty_like(leaf)
    return known


def forget_accumulators(leaves: Sequence[Tensor]) -> None:
    """Makes autograd add up these tensors' gradients on the stream of their next use.

    It keeps the stream of an earlier use while anything holds that use's graph, as torch.compile does after it has
    compiled, and would then break a capture. It forgets that stream when a tensor's dtype changes.
    """
    for leaf in leaves:
        data = leaf.data
        leaf.data = data.new_empty(0, dtype=torch.float64 if data.dtype is torch.float32 else torch.float32)
        leaf.data = data


@contextmanager
def _strictly() -> Iterator[None]:
    """Makes a wait for the GPU raise before it can break the capture, and lets no finaliser make one."""
    mode, is_collecting = torch.cuda.get_sync_debug_mode(), gc.isenabled()
    gc.disable()
    torch.clear_autocast_cache()
    with warnings.catch_warnings(action="ignore"):
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(mode)
        torch.clear_autocast_cache()
        if is_collecting:
            gc.enable()


class Replay:
    """Call it to take the step. It returns the step's result in the pool's memory, so copy that at once."""

    def __init__(self, run: Step, pool: Pool, effects: Effects, is_in_graph: Callable[[Any], bool]) -> None:
        """Nothing runs on the GPU yet."""
        self._pool, self._effects, self._is_in_graph = pool, effects, is_in_graph
        leaves = self._leaves = effects.leaves
        self._buffers = list(map(_buffer_of, leaves))
        self._parts: list[tuple[Step, list[Tensor | None]]] = []  # each with the gradients that it leaves
        self._adopt_gradients()
        self._first_gradients = self._gradients()
        torch.cuda.synchronize(pool.stream.device)
        pool.captures += 1
        forget_accumulators(leaves)
        try:
            with torch.cuda.stream(pool.stream), _strictly(), intercepted(effects.steppers, self._on_step):
                self._begin()
                try:
                    self._result = tree_map_only(Tensor, Tensor.detach, run())
                finally:
                    self._end()
        finally:
            self._set_gradients(self._first_gradients)
            forget_accumulators(leaves)
            effects.set_modes(is_done=False)

    def _gradients(self) -> list[Tensor | None]:
        return list(map(gradient_of, self._leaves))

    def _set_gradients(self, gradients: list[Tensor | None]) -> None:
        if not all(map(is_, map(gradient_of, self._leaves), gradients)):
            for leaf, gradient in zip(self._leaves, gradients, strict=True):
                leaf.grad = gradient

    def _adopt_gradients(self) -> None:
        """Moves the gradients into their lasting buffers."""
        trios = zip(self._leaves, self._gradients(), self._buffers, strict=True)
        if others := [(leaf, grad, buffer) for leaf, grad, buffer in trios if grad is not None and grad is not buffer]:
            with torch.no_grad():
                torch._foreach_copy_([each[2] for each in others], [each[1] for each in others])
            for leaf, _, buffer in others:
                leaf.grad = buffer

    def _begin(self) -> None:
        self._graph = torch.cuda.CUDAGraph()
        self._graph.capture_begin(self._pool.handle, capture_error_mode="thread_local")

    def _end(self) -> None:
        try:
            self._adopt_gradients()
        finally:
            with warnings.catch_warnings(record=True, action="always") as caught:
                try:
                    self._graph.capture_end()
                except RuntimeError:
                    self._recover()
                    raise
            self._pool.last_graph = self._graph
        is_empty = any("empty" in str(each.message) for each in caught)
        self._parts.append(((lambda: None) if is_empty else self._graph.replay, self._gradients()))

    def _recover(self) -> None:
        """After a broken capture, torch's allocator and its random numbers both still believe that it goes on."""
        with suppress(RuntimeError):
            torch._C._cuda_endAllocateToPool(self._pool.stream.device.index, self._pool.handle)
        (graph := torch.cuda.CUDAGraph()).capture_begin(capture_error_mode="thread_local")
        graph.capture_end()

    def _on_step(self, stepper: Any, now: Step, later: Step) -> None:
        # A step on the host may change the settings of the optimizers after it.
        if not self._parts and self._is_in_graph(stepper):
            return step_in_capture(stepper, now)
        self._end()
        self._parts.append((later, self._gradients()))
        self._begin()

    def __call__(self) -> Any:
        if not all(map(is_, map(gradient_of, self._leaves), self._first_gradients)):
            self._adopt_gradients()
        for part, gradients in self._parts:
            part()
            self._set_gradients(gradients)
        torch._C._increment_version(self._effects.written)
        self._effects.set_modes(is_done=True)
        return self._result
