"""One set of buffers for a step, with the CUDA graphs that read them."""

from collections.abc import Callable
from functools import partial
from typing import Any

from torch.utils._pytree import tree_map

from autotune_lib.integrations.graphed.arguments import Arguments
from autotune_lib.integrations.graphed.buffers import Buffers
from autotune_lib.integrations.graphed.masking import Masking
from autotune_lib.integrations.graphed.steppers import Step
from autotune_lib.integrations.torch.capturing import rehearsing
from autotune_lib.runtime.ladder import Ladder, calls_so_far

_REPLAYS_EACH_LOOK = 32


def _with_ladders(work: Step) -> tuple[Any, dict[Ladder, int]]:
    """Returns the work's result, and its calls of each ladder that may still climb."""
    before, result = calls_so_far(), work()
    counts = {ladder: calls - before.get(ladder, 0) for ladder, calls in calls_so_far().items()}
    return result, {ladder: calls for ladder, calls in counts.items() if calls > 0}


class Slot:
    def __init__(self, buffers: Buffers, masking: Masking, has_masked_forms: bool) -> None:
        self.buffers, self.masking, self._has_masked_forms = buffers, masking, has_masked_forms
        self.graphs = [count for _, count in masking.members]
        self.is_warm, self._replays = False, 0
        self.replay: Step | None = None
        self._ladders: dict[Ladder, int] = {}

    def _run(self, step: Callable[..., Any], arguments: Arguments) -> Any:
        args, kwargs = arguments.with_tensors(self.buffers.tensors)
        with rehearsing(), self.masking.applied(self._has_masked_forms):
            return step(*args, **kwargs)

    def _copied(self, result: Any, arguments: Arguments) -> Any:
        if hasattr(result, "detach"):
            return self.buffers.copy_of(result, arguments.sizes)
        return tree_map(lambda each: self.buffers.copy_of(each, arguments.sizes), result)

    def warm_up(self, step: Callable[..., Any], arguments: Arguments) -> Any:
        """Takes the step on the buffers without a graph, so that whatever compiles for their sizes does so now."""
        self.buffers.fill(arguments)
        result, self._ladders = _with_ladders(partial(self._run, step, arguments))
        self.is_warm = True
        return self._copied(result, arguments)

    def capture(self, step: Callable[..., Any], arguments: Arguments, record: Callable[[Step], Step]) -> None:
        for ladder in self._ladders:
            ladder.catch_up(self.buffers.stream)
        # Without this write, a layer would take the warm-up's edges for a lasting graph.
        self.buffers.fill(arguments)
        self.replay, self._ladders = _with_ladders(partial(record, partial(self._run, step, arguments)))
        self._kernels = [ladder.serving[1] for ladder in self._ladders]

    def replayed(self, arguments: Arguments) -> Any:
        assert self.replay
        self.buffers.fill(arguments)
        result = self._copied(self.replay(), arguments)
        self._replays += 1
        if self._ladders and not self._replays % _REPLAYS_EACH_LOOK:
            self._let_ladders_climb()
        return result

    def _let_ladders_climb(self) -> None:
        """Replays pay for better kernels as calls do. The step is captured again if one takes over."""
        for ladder, calls in self._ladders.items():
            ladder.count(calls * _REPLAYS_EACH_LOOK)
            ladder.expect(self.buffers.stream, 0)
        if self._kernels != [ladder.serving[1] for ladder in self._ladders]:
            self.replay = None
