"""Tells whether a tensor of ids still holds what it did."""

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef

from autotune_lib.gpu import device as devices
from autotune_lib.gpu.arrays import library_of
from autotune_lib.programs.setup_kernels import stream_kernel

_RUN, _BLOCKS_EACH = 256, 8


def form_of(ids: Tensor) -> tuple[object, ...]:
    return ids.storage_offset(), ids.shape, ids.stride()


def _version(ids: Tensor) -> int | None:
    return None if ids.is_inference() else ids._version


class EdgeChecksum:
    """Detects changes to a tensor of ids. It trusts torch's version counter where it can, to avoid a GPU wait.

    A wait would stall a training step. A kernel then verifies the checksum, and stops the program if a write has
    bypassed the counter, as CuPy or `.data` can.
    """

    def __init__(self, ids: Tensor) -> None:
        self._library = library_of(ids, "edge_index")
        self._index, self._storage = self._library.view(ids).device, StorageWeakRef(ids.untyped_storage())
        self._state = (form_of(ids), _version(ids))
        self._stream = self._library.stream(self._index)
        self._record = self._recorded(ids)

    def holds(self, ids: Tensor, is_counted: bool) -> bool:
        """Whether `ids` is unchanged. `is_counted` says that torch's version counter covers its edits."""
        if ids.untyped_storage()._cdata != self._storage.cdata or (form_of(ids), _version(ids)) != self._state:
            return False
        if self._library.stream(self._index) != self._stream:
            self._record.record_stream(torch.cuda.current_stream(self._index))
        if not is_counted or ids.is_inference():
            return self._recorded(ids).equal(self._record)
        self._launch(ids, self._record, is_storing=False)
        return True

    def _recorded(self, ids: Tensor) -> Tensor:
        self._launch(ids, sums := ids.new_empty(-(-ids.shape[-1] // _RUN)), is_storing=True)
        return sums

    def _launch(self, ids: Tensor, sums: Tensor, is_storing: bool) -> None:
        device, (rows, row_stride) = devices.open_device(self._index), (2, ids.stride(0)) if ids.dim() > 1 else (1, 0)
        launch = stream_kernel(device, "checksums", _BLOCKS_EACH * device.gpu.multiprocessors, 6, 2, "")
        sizes = (is_storing, _RUN, rows, ids.shape[-1], row_stride, ids.stride(-1))
        launch(self._library.stream(self._index), *sizes, ids.data_ptr(), sums.data_ptr())
