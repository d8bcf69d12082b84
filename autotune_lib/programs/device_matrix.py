"""A matrix on a device, with the long-lived arrays that all of its plans there share."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from weakref import WeakValueDictionary

import numpy as np

from autotune_lib.gpu import device as devices
from autotune_lib.gpu.device import Device
from autotune_lib.matrix.csr import Array, Csr
from autotune_lib.matrix.formats import FORMATS
from autotune_lib.matrix.formats.stored import Format, Stored
from autotune_lib.programs.communities import communities

Shared = WeakValueDictionary[str, Array]
_FORMAT_BYTES = 2**28


@dataclass(frozen=True)
class DeviceMatrix:
    """Use it inside `device.setup`. A shared array lives as long as a plan holds it, and is always fully written."""

    device: Device
    matrix: Csr
    shared: Shared = field(default_factory=WeakValueDictionary)
    formats: dict[Hashable, Stored] | None = None  # while many candidates are bound, the formats built so far

    def format(self, name: str, dtype: str, settings: Mapping[str, int]) -> Stored:
        """Raises Unsuitable if the matrix does not suit the format."""
        if self.formats is None:
            return self._built(FORMATS[name], dtype, settings)
        key = (name, dtype, *settings.items())
        if key not in self.formats:
            if sum(array.nbytes for each in self.formats.values() for array in each.arrays.values()) > _FORMAT_BYTES:
                self.formats.clear()
            self.formats[key] = self._built(FORMATS[name], dtype, settings)
        return self.formats[key]

    def _built(self, storage: Format, dtype: str, settings: Mapping[str, int]) -> Stored:
        if not (storage.takes_communities and storage.takes_communities(settings)):
            return storage.build(self.matrix, dtype, **settings)
        found, time_us = communities(self.device, self.matrix)
        return replace(storage.build(self.matrix, dtype, **settings, communities=found), reorder_us=time_us)

    def kept_format(self, name: str, dtype: str, settings: Mapping[str, int], wanted: Sequence[str]) -> Stored:
        """Returns the format with only the `wanted` arrays, in long-lived memory."""
        key = repr((name, dtype, self.matrix.values is None, *settings.items(), *wanted))
        if (kept := self.shared.get(key)) is None:
            built = self.format(name, dtype, settings)
            arrays = {k: self.device.keep(a) for k, a in built.arrays.items() if k in (*wanted, "places")}
            kept = replace(built, arrays=arrays)
            if not FORMATS[name].holds_values:
                self._share(key, kept)
        return kept

    def for_trials(self, keeps_formats: bool = True) -> "DeviceMatrix":
        """Returns a copy whose matrix is on the device, for binding many candidates.

        Arrays that the copy adds are not shared, or `with_values` would keep the formats of the candidates that lose.
        """
        uploaded = self.matrix if self.matrix.xp is self.device.xp else self.matrix.mapped(self.device.keep)
        shared = WeakValueDictionary(snapshot(self.shared))
        return DeviceMatrix(self.device, uploaded, shared, {} if keeps_formats else None)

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
        if (array := self.shared.get(key := dtype if name == "values" else name)) is None:
            self._share(key, array := self.device.keep(makers[name]()))
        return array

    def _share(self, key: str, kept: Array) -> None:
        self.device.wait_for(self.device.stream)  # another thread may use it at once
        self.shared[key] = kept


def on_host(matrix: Csr) -> Csr:
    if matrix.xp is np:
        return matrix
    with devices.open_device(matrix.indptr.device.id).setup():
        return matrix.moved(np)


def snapshot(shared: Shared) -> dict[str, Array]:
    """Returns the current contents of `shared`. Plain iteration would fail if another thread added to it."""
    found = {reference.key: reference() for reference in shared.valuerefs()}  # type: ignore[attr-defined]
    return {key: each for key, each in found.items() if each is not None}


def own_arrays(matrix: Csr) -> Shared:
    """Returns the matrix's own arrays, which plans on the same device can use without a copy."""
    arrays = {"row_starts": matrix.indptr, "columns": matrix.indices, "order": matrix.order}
    if matrix.values is not None:
        arrays[matrix.values.dtype.name] = matrix.values
    return WeakValueDictionary({name: array for name, array in arrays.items() if array is not None})
