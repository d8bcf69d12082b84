"""A one-off graph as a checked copy of its edges. Sorting them would cost the host more than a training step has."""

from typing import Any

import torch
from torch import Tensor

from autotune_lib.gpu import device as devices
from autotune_lib.ops.dense import MAX_FEATURES
from autotune_lib.ops.setup_kernels import stream_kernel
from autotune_lib.runtime import one_offs
from autotune_lib.runtime.options import current_options

_BLOCKS_EACH = 8


def _is_on(tensor: Any, dtype: torch.dtype, dimensions: int, index: int) -> bool:
    is_plain = type(tensor) in (Tensor, torch.nn.Parameter) and tensor.layout is torch.strided and not tensor.is_neg()
    return is_plain and tensor.dtype is dtype and tensor.dim() == dimensions and tensor.get_device() == index >= 0


def _launch(name: str, index: int, sizes: list[int], addresses: list[int]) -> None:
    device, stream = devices.open_device(index), torch._C._cuda_getCurrentRawStream(index)
    blocks = _BLOCKS_EACH * device.gpu.multiprocessors
    stream_kernel(device, name, blocks, len(sizes), len(addresses), "")(stream, *sizes, *addresses)


def _address(tensor: Tensor | None) -> int:
    return 0 if tensor is None else tensor.data_ptr()


class Edges:
    def __init__(self, rows: Tensor, cols: Tensor, values: Tensor | None, shape: tuple[int, int]) -> None:
        self.shape, self.nnz, self._index, self._calls = shape, rows.numel(), rows.get_device(), 0
        self.ids = rows.new_empty((2, self.nnz))
        self.values = None if values is None else values.new_empty(self.nnz)
        self._counts = rows.new_zeros(shape[0] + 1, dtype=torch.float32)
        self._streams = {torch._C._cuda_getCurrentRawStream(self._index)}
        strides = [0 if each is None else each.stride(0) for each in (rows, cols, values)]
        arrays = (rows, cols, values, self.ids, self.values, self._counts)
        _launch("copy_edges", self._index, [self.nnz, *shape, *strides], list(map(_address, arrays)))
        self.is_valid = not self._counts[-1].item()  # which also waits for the copy

    def takes(self, x: Tensor, reduce: str, transposed: bool) -> bool:
        """Whether `spmm` suits this call. Once it is reused, a matrix is worth sorting."""
        if not _is_on(x, torch.float32, 2, self._index) or reduce not in ("sum", "sum" if transposed else "mean"):
            return False
        if x.shape[0] != self.shape[not transposed] or not 0 < x.shape[1] <= MAX_FEATURES:
            return False
        if not one_offs.may_rush(current_options()):
            return False
        self._calls += 1
        if self._calls < one_offs.REUSED_CALLS or devices.open_device(self._index).is_capturing(self._stream()):
            return True
        one_offs.note_reuse(None, self)
        return False

    def _stream(self) -> int:
        return torch._C._cuda_getCurrentRawStream(self._index)

    def _use(self) -> None:
        """Makes torch keep their memory for the work that follows on the current stream."""
        devices.open_device(self._index).keep_for_capture(stream := self._stream(), self)
        if stream not in self._streams:
            self._streams.add(stream)
            for each in (each for each in (self.ids, self._counts, self.values) if each is not None):
                each.record_stream(torch.cuda.current_stream(self._index))

    def spmm(self, x: Tensor, is_mean: bool, transposed: bool) -> Tensor:
        """A mean is over the rows as they were given, so its transpose is the mean's backward pass."""
        self._use()
        x, y = x.contiguous(), x.new_zeros((self.shape[transposed], x.shape[1]))
        ends = [rows := self.ids.data_ptr(), rows + 8 * self.nnz]
        weights = [_address(self.values), rows, self._counts.data_ptr() * is_mean]
        addresses = [ends[transposed], ends[not transposed], *weights, x.data_ptr(), y.data_ptr()]
        _launch("scatter", self._index, [self.nnz, x.shape[1]], addresses)
        return y


def unsorted(rows: Tensor, cols: Any, values: Any, shape: tuple[int, int]) -> Edges | None:
    """None unless a stream of such graphs is under way, or if anything is unusual or wrong."""
    index = rows.get_device()
    if not all(_is_on(each, torch.int64, 1, index) and each.shape == rows.shape for each in (rows, cols)):
        return None
    if values is not None and not (_is_on(values, torch.float32, 1, index) and values.shape == rows.shape):
        return None
    if devices.open_device(index).is_capturing(torch._C._cuda_getCurrentRawStream(index)):
        return None
    if not (one_offs.may_rush(current_options()) and one_offs.expects_spmm((*shape, rows.numel()))):
        return None
    edges = Edges(rows, cols, values, shape)
    return edges if edges.is_valid else None
