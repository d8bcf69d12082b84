"""The lists of ids that gather or scatter in one call of `propagate`, and the edges grouped by them."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from autotune_lib.gpu import device as devices
from autotune_lib.gpu.arrays import library_of
from autotune_lib.integrations.torch.tensors import gpu_of
from autotune_lib.programs.grouping import HEADER, Kind, Source, grouping_of, layout_of
from autotune_lib.selection.options import current_options

_CROWDED, _PIECE = 1024, 32  # rows with more edges on average are summed in pieces of about so many
_LONG_ROWS = HEADER.fields["teams"][1]  # type: ignore[index]  # where each side's number of long rows lies
_LONG_BLOCKS_EACH, _EDGES_EACH = 4, 4096  # long rows have so many blocks for each SM, and one for so many edges at most


class Side(NamedTuple):
    ids: Tensor  # in int64, one for each edge
    rows: int


class Grouped(NamedTuple):
    """The edges grouped by one side."""

    memory: Tensor
    arguments: list[int]  # the first ones of a reducing kernel
    partner: int  # the side whose ids the columns are


class Sides:
    """A side is known by its number. Calls with the same number of edges, on the same GPU, share one such object."""

    def __init__(self, like: Tensor, edges: int) -> None:
        self.device, self.edges = devices.open_device(gpu_of(like.device)), edges
        self._library, self.listed, self._numbers = library_of(like, "x"), list[Side](), dict[Hashable, int]()
        self._given: list[Tensor] = []  # which keeps their addresses from being used again
        self._grouped: dict[tuple[int, int], Grouped] = {}
        self.long_blocks = min(_LONG_BLOCKS_EACH * self.device.gpu.multiprocessors, edges // _EDGES_EACH + 1)
        self._pieces: dict[int, int] = {}
        self._is_sorted = current_options().deterministic or torch._C._get_deterministic_algorithms()

    @property
    def stream(self) -> int:
        return self._library.stream(self.device.gpu.index)

    def number_of(self, ids: Tensor, rows: int) -> int:
        if (key := (ids.data_ptr(), ids.stride(), ids.dtype, rows)) not in self._numbers:
            self._numbers[key] = len(self.listed)
            self._given.append(ids)
            self.listed.append(Side(ids.long(), rows))
        return self._numbers[key]

    def reads(self, storage: int) -> bool:
        return any(each.untyped_storage().data_ptr() == storage for each in self._given)

    def is_crowded(self, side: int) -> bool:
        """Whether few rows have all the edges, as those of a small table do."""
        return self.edges > _CROWDED * self.listed[side].rows

    def used_rows(self, side: int) -> Tensor:
        ids, rows = self.listed[side]
        return ids.new_zeros(rows, dtype=torch.bool).index_fill_(0, ids, True)

    def in_pieces(self, side: int) -> int:
        """A side with a copy of this one's rows for each run of edges."""
        if side not in self._pieces:
            ids, rows = self.listed[side]
            runs = torch.arange(self.edges, device=ids.device) // (_PIECE * rows)
            pieces = torch.where((ids >= 0) & (ids < rows), ids + runs * rows, -1)
            self._pieces[side] = self.number_of(pieces, -(-self.edges // (_PIECE * rows)) * rows)
        return self._pieces[side]

    def grouped(self, side: int, others: Sequence[int]) -> Grouped:
        """One launch groups the edges by two sides at once, so it prefers one of the `others` as the partner."""
        usual = [each for each in (*others, *range(len(self.listed))) if each != side and not self.is_crowded(each)]
        known = (self._grouped.get((side, each)) for each in (*usual, side))
        if found := next(filter(None, known), None):
            return found
        partner = usual[0] if usual else side
        (own, rows), (other, cols) = self.listed[side], self.listed[partner]
        layout = layout_of(Kind(), (rows, cols), self.edges, self._is_sorted)
        address = (memory := own.new_empty(layout.offsets.end, dtype=torch.int32)).data_ptr()
        source = Source(own.stride(0), other.stride(0), 0, own.data_ptr(), other.data_ptr(), 0)
        grouping_of(self.device, layout.kind).group(self.stream, layout, source, address, asserts=True)
        for place, pair in enumerate([(side, partner), (partner, side)]):
            tasks, starts, columns, order, header = (address + each for each in layout.sides[place])
            walk = tasks, starts, header + _LONG_ROWS + 4 * place, layout.shape[place], self.long_blocks
            self._grouped[pair] = Grouped(memory, [*walk, columns, order], pair[1])
        return self._grouped[side, partner]
