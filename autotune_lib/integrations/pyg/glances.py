"""A sum or mean over a small graph that a layer sees for the first time, in a few of torch's own operations.

Such a step is bound by the host, where even grouping the edges would cost more time than our kernels could save.
"""

from weakref import WeakValueDictionary

import torch
from torch import Tensor

from autotune_lib.integrations.pyg.checkpoints import may_be_checkpointed
from autotune_lib.integrations.torch.edges import may_stay_unsorted
from autotune_lib.selection.options import current_options

MOST_NUMBERS = 2**25  # in all the messages
_seen_last = WeakValueDictionary[int, torch.UntypedStorage]()


def is_glance(layer: int, x: Tensor, width: int, edge_index: Tensor) -> bool:
    if edge_index.shape[1] * width > MOST_NUMBERS or x.element_size() < 4 or not may_stay_unsorted(current_options()):
        return False
    # A checkpoint's recomputation would find the graph no longer new, and take another path.
    if torch.are_deterministic_algorithms_enabled() or may_be_checkpointed():
        return False
    is_new = _seen_last.get(layer) is not (storage := edge_index.untyped_storage())
    _seen_last[layer] = storage
    return is_new


class Glance:
    """Replaces a `Route` for a small, new graph, and reduces with torch's own gather and scatter."""

    def __init__(self, rows: int, edge_index: Tensor) -> None:
        self._rows, (self._sources, self._targets) = rows, edge_index.unbind()

    def reduced(self, x: Tensor, weights: Tensor | None, reduce: str) -> Tensor:
        messages = x.index_select(0, self._sources)
        messages = messages if weights is None else messages * weights[:, None]
        # Unlike `index_add`, this keeps no messages for the backward pass.
        sums = messages.new_zeros((self._rows, x.shape[1])).scatter_add_(
            0, self._targets[:, None].expand_as(messages), messages
        )
        if reduce == "sum":
            return sums
        counts = sums.new_zeros(self._rows).scatter_(0, self._targets, 1, reduce="add")
        return sums / counts.clamp_(min=1)[:, None]


class NormalisedGlance(Glance):
    """A GCN's sum, in which each node has one self loop, and the weights have this `dtype`."""

    def __init__(self, rows: int, edge_index: Tensor, dtype: torch.dtype) -> None:
        self._is_kept, self._dtype = torch.ne(*edge_index.unbind()), dtype
        super().__init__(rows, edge_index * self._is_kept)  # a loop that is dropped may be padding, with any id

    def reduced(self, x: Tensor, weights: Tensor | None, reduce: str) -> Tensor:
        counted = self._is_kept.to(self._dtype)
        roots = counted.new_ones(self._rows).scatter_add_(0, self._targets, counted).rsqrt_()[:, None]
        messages = (scaled := x * roots).index_select(0, self._sources).where(self._is_kept[:, None], 0)
        return scaled.scatter_add(0, self._targets[:, None].expand_as(messages), messages) * roots
