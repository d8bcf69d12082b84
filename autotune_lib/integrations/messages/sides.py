"""The lists of ids that gather or scatter in one call of `propagate`, and the edges grouped by them."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from autotune_lib.gpu import device as devices
from autotune_lib.gpu.arrays import library_of
from autotune_lib.integrations.torch.functions import storage_of
from autotune_lib.integrations.torch.graphs import is_deterministic
from autotune_lib.integrations.torch.operator import shorten
from autotune_lib.integrations.torch.tensors import gpu_of
from autotune_lib.programs.grouping import HEADER, Kind, Source, grouping_of, layout_of, most_words
from autotune_lib.selection.options import current_options

_CROWDED, _PIECE = 1024, 32  # rows with more edges on average are summed in pieces of about so many
_LONG_ROWS = HEADER.fields["teams"][1]  # type: ignore[index]  # where each side's number of long rows lies
_LONG_BLOCKS_EACH, _EDGES_EACH = 16, 1024  # long rows have so many blocks on each SM, or one for so many edges


class Side(NamedTuple):
    ids: Tensor  # in int64, one for each edge
    rows: int


class Grouped(NamedTuple):
    """The edges grouped by one side."""

    memory: Tensor
    partner: int  # the side whose ids the columns are
    is_second: bool  # of the two sides in the memory


def usual(size: Any) -> Any:
    """The size that the compiler has seen, which may choose between two ways that are both right. None if unknown."""
    return size if type(size) is int else size.node.hint


def _grouped_edges(own: Tensor, other: Tensor, rows: int, cols: int) -> Tensor:
    device, edges = devices.open_device(gpu_of(own.device)), len(own)
    is_sorted = is_deterministic(current_options())
    layout, memory = layout_of(Kind(), (rows, cols), edges, is_sorted), _room(own, other, rows, cols)
    source = Source(own.stride(0), other.stride(0), 0, own.data_ptr(), other.data_ptr(), 0)
    stream = library_of(own, "x").stream(device.gpu.index)
    grouping_of(device, layout.kind).group(stream, layout, source, memory.data_ptr(), asserts=True)
    return memory


def _room(own: Tensor, other: Tensor, rows: int, cols: int) -> Tensor:
    return own.new_empty(most_words(rows + cols, own.shape[0]), dtype=torch.int32)


_grouping = torch.library.custom_op("autotune::grouped_edges", _grouped_edges, mutates_args=())
_grouping.register_fake(_room)
shorten("grouped_edges", _grouped_edges)


class Sides:
    """A side is known by its number. Calls with the same number of edges, on the same GPU, share one such object."""

    def __init__(self, like: Tensor, is_compiled: bool = False) -> None:
        """With `is_compiled`, the tensors are those of the compiler's trace, and their sizes may be symbolic."""
        self.device, self.edges, self.is_compiled = devices.open_device(gpu_of(like.device)), like.shape[0], is_compiled
        self.listed, self._numbers = list[Side](), dict[Hashable, int]()
        self._given: list[Tensor] = []  # which keeps their storages from being used again
        self.groups: dict[tuple[int, int], Grouped] = {}  # by a side and its partner
        self.matrices: dict[tuple[int, int], Any] = {}  # for tuned kernels, by the sides of the rows and the columns
        self._pieces: dict[int, int] = {}

    @property
    def stream(self) -> int:
        return library_of(self.listed[0].ids, "x").stream(self.device.gpu.index)

    @property
    def long_blocks(self) -> int:
        return min(_LONG_BLOCKS_EACH * self.device.gpu.multiprocessors, self.edges // _EDGES_EACH + 1)

    def number_of(self, ids: Tensor, rows: int) -> int:
        if (key := (storage_of(ids), ids.dtype, str([ids.storage_offset(), ids.stride(), rows]))) not in self._numbers:
            self._numbers[key] = len(self.listed)
            self._given.append(ids)
            self.listed.append(Side(ids.long(), rows))
        return self._numbers[key]

    def given(self, side: int) -> Tensor:
        return self._given[side]

    def reads(self, storage: int) -> bool:
        return storage in map(storage_of, self._given)

    def is_crowded(self, side: int) -> bool:
        """Whether few rows have all the edges, as those of a small table do."""
        return usual(self.edges) > _CROWDED * usual(self.listed[side].rows)

    def used_rows(self, side: int) -> Tensor:
        ids, rows = self.listed[side]
        return ids.new_zeros(rows, dtype=torch.bool).index_fill_(0, ids, True)

    def in_pieces(self, side: int) -> int:
        """A side with a copy of this one's rows for each run of edges."""
        if side not in self._pieces:
            ids, rows = self.listed[side]
            runs = torch.arange(self.edges, device=ids.device) // (_PIECE * rows)
            pieces = torch.where((ids >= 0) & (ids < rows), ids + runs * rows, -1)
            self._pieces[side] = self.number_of(pieces, ((self.edges - 1) // (_PIECE * rows) + 1) * rows)
        return self._pieces[side]

    def grouped(self, side: int, others: Sequence[int]) -> Grouped:
        """One launch groups the edges by two sides at once, so it prefers one of the `others` as the partner."""
        partners = [each for each in (*others, *range(len(self.listed))) if 0 <= each != side]
        if found := next(filter(None, (self.groups.get((side, each)) for each in (*partners, side))), None):
            return found
        partner = next((each for each in partners if not self.is_crowded(each)), side)
        (own, rows), (other, cols) = self.listed[side], self.listed[partner]
        memory = (_grouping if self.is_compiled else _grouped_edges)(own, other, rows, cols)
        self.groups[partner, side] = Grouped(memory, side, True)
        self.groups[side, partner] = Grouped(memory, partner, False)
        return self.groups[side, partner]

    def walk_of(self, side: int, grouped: Grouped) -> list[int]:
        """The first arguments of a kernel that reduces over this side's rows."""
        (memory, partner, is_second), rows = grouped, self.listed[side].rows
        shape = (self.listed[partner].rows, rows) if is_second else (rows, self.listed[partner].rows)
        offsets = layout_of(Kind(), shape, self.edges, False).sides[is_second]
        tasks, starts, columns, order, header = map(memory.data_ptr().__add__, offsets)
        return [tasks, starts, header + _LONG_ROWS + 4 * is_second, rows, self.long_blocks, columns, order]
