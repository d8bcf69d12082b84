"""A matrix on a device, with the long-lived arrays that all of its plans there share."""

from collections.abc import Callable, MutableMapping
from dataclasses import dataclass, field
from weakref import WeakValueDictionary

from autotune_lib.gpu.device import Device
from autotune_lib.matrix.csr import Array, Csr

Shared = MutableMapping[str, Array]


@dataclass(frozen=True)
class Resident:
    """Use it inside `device.setup`. A shared array lives for as long as a plan holds it."""

    device: Device
    matrix: Csr
    shared: Shared = field(default_factory=WeakValueDictionary)

    def array(self, name: str, dtype: str) -> Array:
        """`row_starts`, `columns`, `entry_rows`, `order`, or `values` in `dtype`."""
        matrix = self.matrix
        makers: dict[str, Callable[[], Array]] = {
            "row_starts": lambda: matrix.indptr,
            "columns": lambda: matrix.indices,
            "entry_rows": lambda: matrix.entry_rows().astype("int32"),
            "order": lambda: matrix.order,
            "values": lambda: matrix.values_as(dtype),
        }
        key = dtype if name == "values" else name
        array = self.shared.get(key)
        if array is None:
            array = self.shared[key] = self.device.keep(makers[name]())
        return array


def own_arrays(matrix: Csr) -> Shared:
    """What plans can share with a matrix that itself lives on their device."""
    arrays = {"row_starts": matrix.indptr, "columns": matrix.indices, "order": matrix.order}
    if matrix.values is not None:
        arrays[matrix.values.dtype.name] = matrix.values
    return WeakValueDictionary({name: array for name, array in arrays.items() if array is not None})
