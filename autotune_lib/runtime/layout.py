"""Where an operand's bytes lie, and whether a kernel can take them as they are."""

import math
from typing import NamedTuple

from autotune_lib.gpu.arrays import View

_MAX_STRIDE = 2**32 - 1


class Layout(NamedTuple):
    stride: int  # bytes from row to row
    row_bytes: int  # 0 unless each row is packed
    low: int  # `low` and `high` are the offsets, from the address, of the first byte and of the end
    high: int
    usable: bool
    repeats: bool  # several elements share their memory


def layout_of(view: View, item_bytes: int, alignment: int, strided_rows: bool) -> Layout:
    """Kernels take packed rows, which in a dense operand may be any aligned distance apart."""
    axes = [(length, stride) for length, stride in zip(view.shape, view.strides, strict=True) if length > 1]
    packed = [item_bytes * math.prod(view.shape[axis + 1 :]) for axis in range(len(view.shape))]
    if 0 in view.shape:
        return Layout(packed[0], packed[0], 0, 0, usable=True, repeats=False)
    stride = view.strides[0] if view.shape[0] > 1 else packed[0]
    rows_packed = all(view.shape[axis] == 1 or view.strides[axis] == packed[axis] for axis in range(1, len(packed)))
    fits = packed[0] <= stride <= _MAX_STRIDE and not stride % alignment if strided_rows else stride == packed[0]
    reaches = [(length - 1) * step for length, step in axes]
    low, high = sum(min(0, reach) for reach in reaches), item_bytes + sum(max(0, reach) for reach in reaches)
    return Layout(stride, packed[0] * rows_packed, low, high, rows_packed and fits, any(not step for _, step in axes))


def overlap(a: int, a_layout: Layout, b: int, b_layout: Layout) -> bool:
    """Whether two arrays overlap. Exact for column ranges of one array, and otherwise true if the byte ranges meet."""
    if a + a_layout.high <= b + b_layout.low or b + b_layout.high <= a + a_layout.low:
        return False
    if not (a_layout.high and b_layout.high):
        return False
    stride = a_layout.stride
    if stride == b_layout.stride > 0 and a_layout.row_bytes and b_layout.row_bytes:
        return not a_layout.row_bytes <= (b - a) % stride <= stride - b_layout.row_bytes
    return True
