"""Stores a matrix's values in a format's layout, compressed without loss. Use it inside `device.setup`."""

import numpy as np

from autotune_lib.gpu.device import Device
from autotune_lib.matrix.csr import Array
from autotune_lib.matrix.formats.stored import Unsuitable
from autotune_lib.programs.setup_kernels import THREADS, setup_kernel

CODES = 256  # one of them is padding
_TYPES = {1: "unsigned char", 4: "float", 8: "double"}
_BLOCKS_EACH = 8


def declarations(value_bytes: int, stored_bytes: int, place_bytes: int) -> str:
    types = {"value_t": _TYPES[value_bytes], "stored_t": _TYPES[stored_bytes]}
    types["place_t"] = "int" if place_bytes == 4 else "long long"
    return "\n".join(f"using {name} = {meaning};" for name, meaning in types.items())


def _launch(device: Device, values: Array, table: Array, findings: int, places: Array, stored: Array) -> None:
    sizes = (values.itemsize, 1 if stored is None else stored.itemsize, 4 if places is None else places.itemsize)
    blocks = min(_BLOCKS_EACH * device.gpu.multiprocessors, len(values) // (4 * THREADS) + 1)
    launch = setup_kernel(device, "store_values", blocks, 2, 5, declarations(*sizes))
    targets = (0 if each is None else device.address(each) for each in (places, stored))
    launch(stored is not None, len(values), device.address(values), device.address(table), findings, *targets)


def _scanned(device: Device, values: Array) -> tuple[int, Array]:
    """Returns the fewest bytes that hold each value exactly, and the table for one-byte codes."""
    table = device.xp.full(CODES, np.iinfo("int64").min, "int64")
    has_many, needs_doubles = device.counted(lambda findings: _launch(device, values, table, findings, None, None), 2)
    return (8 if needs_doubles else 4) if has_many else 1, table


def fewest_bytes(device: Device, values: Array) -> int:
    return _scanned(device, values)[0]


def placed(device: Device, values: Array, stored_bytes: int, places: Array | None, slot_count: int) -> Array:
    """Stores the values at `places` in long-lived memory, as cuda/include/stored_values.cuh reads them.

    The other slots are padding.
    """
    if places is None and stored_bytes == values.itemsize:
        return values
    is_narrow = stored_bytes < values.itemsize
    fewest, table = _scanned(device, values) if is_narrow else (stored_bytes, device.xp.empty(CODES, "int64"))
    if fewest > stored_bytes:
        raise Unsuitable(f"the values do not fit in {stored_bytes} bytes each")
    table_bytes, word = CODES * values.itemsize * (stored_bytes == 1), f"int{8 * stored_bytes}"
    stored = device.empty(table_bytes + (len(values) if places is None else slot_count), word)[table_bytes:]
    if places is not None:
        stored.fill(0 if stored_bytes == 1 else np.iinfo(word).min)
    _launch(device, values, table, 0, places, stored)
    return stored
