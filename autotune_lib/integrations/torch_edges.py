"""A graph from torch as a checked copy of its edges, which serves SpMM until use has paid for sorting them.

Sorting would cost the host more than a training step on a mini-batch has.
"""

from collections.abc import Hashable
from typing import Any

import torch
from torch import Tensor

from autotune_lib.binding.setup_kernels import stream_kernel
from autotune_lib.gpu import device as devices
from autotune_lib.gpu.arrays import HOST, library_of
from autotune_lib.integrations.torch_operator import is_plain
from autotune_lib.ops.sparse import MAX_FEATURES
from autotune_lib.runtime.ladder import starts_at_the_bottom
from autotune_lib.selection.options import current_options

_CALLS_BEFORE_SORTING = 32
_MOST_EDGES = 8_000_000  # beyond these the atomics lose too much in each call
_BLOCKS_EACH = 8


def _gpu_of(tensor: Any, dtype: torch.dtype, dimensions: int) -> int:
    """HOST also for whatever is not a plain tensor of this form."""
    if not (is_plain(tensor) and tensor.dtype is dtype and tensor.dim() == dimensions):
        return HOST
    return library_of(tensor, "edges").view(tensor).device


def _may_stay_unsorted(shape: tuple[int, int], nnz: int) -> bool:
    options = current_options()
    return starts_at_the_bottom(options) and not options.record and nnz > 0 and max(shape[0], nnz) <= _MOST_EDGES


def _address(tensor: Tensor | None) -> int:
    return 0 if tensor is None else tensor.data_ptr()


class Edges:
    def __init__(self, index: int, rows: Tensor, cols: Tensor, values: Tensor | None, shape: tuple[int, int]) -> None:
        self.shape, self.nnz, self._calls = shape, rows.numel(), 0
        self._device, self._library = devices.open_device(index), library_of(rows, "rows")
        # The kinds of call that only the edges have served. A capture could not plan those, so they keep the edges.
        self.uses: set[Hashable] = set()
        with self._device.current():  # in which waiting spoils no other thread's capture
            self.ids = rows.new_empty((2, self.nnz))
            self.values = None if values is None else values.new_empty(self.nnz)
            self._counts = rows.new_zeros(shape[0] + 1, dtype=torch.float32)
            self._streams = {self._stream()}
            strides = [0 if each is None else each.stride(0) for each in (rows, cols, values)]
            arrays = (rows, cols, values, self.ids, self.values, self._counts)
            self._launch("copy_edges", [self.nnz, *shape, *strides], list(map(_address, arrays)))
            self.is_valid = not self._counts[-1].item()  # which also waits for the copy

    def takes(self, x: Tensor, is_mean: bool, transposed: bool, is_sorted: bool) -> bool:
        """Whether `spmm` should serve this call. `is_sorted` says that the matrix has been made anyway."""
        if _gpu_of(x, torch.float32, 2) != self._device.gpu.index or not _may_stay_unsorted(self.shape, self.nnz):
            return False
        if x.shape[0] != self.shape[not transposed] or not 0 < x.shape[1] <= MAX_FEATURES:
            return False
        self._calls += 1
        use = (x.shape[1], is_mean, transposed)
        if self._calls < _CALLS_BEFORE_SORTING and not is_sorted:
            self.uses.add(use)
            return True
        if self._device.is_capturing(self._stream()):
            return use in self.uses or not is_sorted
        self.uses.discard(use)
        return False

    def _stream(self) -> int:
        return self._library.stream(self.ids, self._device.gpu.index)

    def _launch(self, name: str, sizes: list[int], addresses: list[int]) -> None:
        blocks = _BLOCKS_EACH * self._device.gpu.multiprocessors
        stream_kernel(self._device, name, blocks, len(sizes), len(addresses), "")(self._stream(), *sizes, *addresses)

    def _hold(self) -> None:
        """Makes torch keep their memory for the work that follows on the current stream."""
        self._device.keep_for_capture(stream := self._stream(), self)
        if stream not in self._streams:
            self._streams.add(stream)
            for each in (each for each in (self.ids, self._counts, self.values) if each is not None):
                each.record_stream(torch.cuda.current_stream(self._device.gpu.index))

    def spmm(self, x: Tensor, is_mean: bool, transposed: bool) -> Tensor:
        """A mean is over the rows as they were given, so its transpose is the mean's backward pass."""
        self._hold()
        x, y = x.contiguous(), x.new_zeros((self.shape[transposed], x.shape[1]))
        ends = [rows := self.ids.data_ptr(), rows + 8 * self.nnz]
        weights = [_address(self.values), rows, self._counts.data_ptr() * is_mean]
        addresses = [ends[transposed], ends[not transposed], *weights, x.data_ptr(), y.data_ptr()]
        self._launch("scatter", [self.nnz, x.shape[1]], addresses)
        return y


def unsorted(rows: Any, cols: Any, values: Any, shape: tuple[int, int]) -> Edges | None:
    """None if anything is unusual or wrong."""
    if (index := _gpu_of(rows, torch.int64, 1)) == HOST or not _may_stay_unsorted(shape, rows.numel()):
        return None
    others = [(cols, torch.int64), *[(values, torch.float32)] * (values is not None)]
    if not all(_gpu_of(each, dtype, 1) == index and each.shape == rows.shape for each, dtype in others):
        return None
    if devices.open_device(index).is_capturing(library_of(rows, "rows").stream(rows, index)):
        return None
    edges = Edges(index, rows, cols, values, shape)
    return edges if edges.is_valid else None
