"""A matrix from torch's edges. It serves calls from their grouped copy, until enough calls justify its plans."""

from collections.abc import Hashable, Sequence
from concurrent.futures import Future
from typing import Any

import torch
from torch import Tensor

from autotune_lib.api.stored_matrix import MatrixRef, StoredMatrix
from autotune_lib.gpu import device as devices
from autotune_lib.gpu.arrays import HOST, library_of
from autotune_lib.integrations.torch.edges import MOST_GROUPED_EDGES, Edges, Prepared, may_stay_grouped
from autotune_lib.integrations.torch.operator import are_plain
from autotune_lib.ops import OPERATIONS
from autotune_lib.programs.grouping import Kind, Source, Weights, grouping_of, header_at, layout_of
from autotune_lib.runtime.state import MatrixState
from autotune_lib.selection.background import later
from autotune_lib.selection.options import current_options

_CALLS_BEFORE_PLANS = 64


class EdgeMatrix(StoredMatrix):
    def __init__(self, edges: Edges) -> None:
        """The edges are kept until plans serve all of the matrix's calls."""
        super().__init__(edges.layout.shape, edges.layout.entries, edges.state)
        self.edges: Edges | None = edges
        # The kinds of call that have no plan yet. A graph capture cannot make one, so they keep the edges alive.
        self._uses: set[Hashable] = set()
        self._preparing: dict[Hashable, Future[None]] = {}  # the plans that other threads are setting up
        self._calls, self._streams = 0, {edges.stream}
        self._is_superseded = False  # once the program has asked for the matrix itself

    def state(self, is_transposed: bool = False) -> MatrixState:
        """From now on the edges serve only calls that cannot be planned."""
        state, self._is_superseded = self.built_state(is_transposed), True
        self._drop_unused_edges()
        return state

    def _drop_unused_edges(self) -> None:
        if self.is_built and not self._uses:
            self.edges = None

    def grouped(self) -> Edges | None:
        """Returns the edges, and keeps their memory alive for later work on the current stream."""
        if edges := self.edges:
            edges.device.keep_for_capture(stream := edges.stream, edges)
            if stream not in self._streams:
                self._streams.add(stream)
                edges.memory.record_stream(torch.cuda.current_stream(edges.device.gpu.index))
        return edges

    def run_on_edges(self, matrix: MatrixRef, op: str, arrays: Sequence[Any], numbers: Any, kind: str) -> Any:
        count, is_transposed = len(arrays) - len(OPERATIONS[op].written), matrix.is_transposed
        is_plain = arrays[count] is None and isinstance(arrays[0], Tensor) and are_plain(*arrays)
        if is_plain and may_stay_grouped(matrix.options) and (edges := self.grouped()):
            prepared = edges.prepared(op, arrays[:count], numbers, kind, is_transposed)
            if prepared and self._takes(matrix, edges, prepared):
                return edges.run(prepared, numbers)
        self.built_state(is_transposed)
        self._drop_unused_edges()
        return None

    def _takes(self, matrix: MatrixRef, edges: Edges, prepared: Prepared) -> bool:
        """Whether the edges serve this call. Once a plan is due, they serve until another thread has prepared it."""
        call, use = prepared.sized.call, (prepared.sized.call, matrix.is_transposed)
        self._calls += 1
        if self._calls < _CALLS_BEFORE_PLANS and not self._is_superseded:
            self._uses.add(use)
            return True
        if edges.device.is_capturing(edges.stream):
            return use in self._uses or not self._is_superseded
        if use in self._uses and not self._is_superseded:
            if use not in self._preparing:
                views = call.views(prepared.sized.sizes, edges.device.gpu.index)
                self._preparing[use] = later(matrix.prepare, call.op, edges.library, views, call.kind)
            if (preparing := self._preparing.get(use)) and not preparing.done():
                return True
        self._preparing.pop(use, None)  # if preparing failed, the call's own planning raises the same error
        self._uses.discard(use)
        return False


def edge_matrix(rows: Any, cols: Any, values: Any, shape: tuple[int, int]) -> EdgeMatrix | None:
    """Returns None if the input is unusual or invalid, and needs the full conversion. It waits once, to tell that."""
    for each, dtype in ((rows, torch.int64), (cols, torch.int64), *[(values, torch.float32)] * (values is not None)):
        if not (isinstance(each, Tensor) and are_plain(each) and each.dtype is dtype and each.dim() == 1):
            return None
        if each.shape != rows.shape or each.device != rows.device:
            return None
    library = library_of(rows, "edges")
    if (index := library.view(rows).device) == HOST or not may_stay_grouped(current_options()):
        return None
    if not rows.shape[0] or max(*shape, rows.shape[0]) > MOST_GROUPED_EDGES:
        return None
    if (device := devices.open_device(index)).is_capturing(stream := library.stream(index)):
        return None
    layout = layout_of(Kind(weights=Weights.NONE if values is None else Weights.COPIED), shape, rows.shape[0], False)
    with device.current():  # inside this block, allocating invalidates no other thread's capture
        memory = rows.new_empty(layout.offsets.end, dtype=torch.int32)
    stride, address = (0, 0) if values is None else (values.stride(0), values.data_ptr())
    source = Source(rows.stride(0), cols.stride(0), stride, rows.data_ptr(), cols.data_ptr(), address)
    grouping_of(device, layout.kind).group(stream, layout, source, memory.data_ptr(), asserts=False)
    is_outside = header_at(device, memory.data_ptr(), stream)["is_outside"]
    return None if is_outside else EdgeMatrix(Edges(device, layout, memory))
