"""The array types that callers bring. No library is imported here: a caller who has its arrays has loaded it."""

import sys
from collections.abc import Callable, Hashable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

HOST = -1


class View(NamedTuple):
    address: int
    shape: tuple[int, ...]
    dtype: Any  # the library's own object; see Library.dtype_name
    device: int
    strides: tuple[int, ...]  # in bytes


class Library:
    """What a call needs to know about one array type."""

    name: str
    ambient_context = False  # whether arrays belong to whichever CUDA context is current

    def view(self, array: Any) -> View:
        raise NotImplementedError

    def probe(self, array: Any) -> tuple[int, Hashable]:
        """The address, and a cheap token that is equal for arrays whose views differ only in their address."""
        view = self.view(array)
        return view.address, view[1:]

    def empty(self, like: Any, shape: tuple[int, ...]) -> Any:
        raise NotImplementedError

    def contiguous(self, array: Any) -> Any:
        """A packed and aligned copy."""
        return array.copy(order="C")

    def stream(self, array: Any, device: int) -> int:
        return 0

    def dtype_name(self, dtype: Any) -> str:
        return dtype.name

    def on_host(self, array: Any) -> np.ndarray:
        """A NumPy view of an array whose device is HOST, with bfloat16 as its bits."""
        return array.view("uint16") if array.dtype.name == "bfloat16" else array

    def written(self, array: Any) -> None:
        """Tells the library that a call has overwritten `array`."""


class _NumPy(Library):
    name = "NumPy"

    def view(self, array: Any) -> View:
        return View(array.ctypes.data, array.shape, array.dtype, HOST, array.strides)

    def empty(self, like: Any, shape: tuple[int, ...]) -> Any:
        return np.empty(shape, like.dtype)


class _CuPy(Library):
    name = "CuPy"

    def __init__(self) -> None:
        self._cupy = sys.modules["cupy"]

    def view(self, array: Any) -> View:
        data = array.data
        return View(data.ptr, array.shape, array.dtype, data.device_id, array.strides)

    def probe(self, array: Any) -> tuple[int, Hashable]:
        data = array.data
        return data.ptr, (array.shape, array.dtype, data.device_id, array.strides)

    def empty(self, like: Any, shape: tuple[int, ...]) -> Any:
        if like.data.device_id == self._cupy.cuda.runtime.getDevice():
            return self._cupy.ndarray(shape, like.dtype)
        with like.device:
            return self._cupy.ndarray(shape, like.dtype)

    def stream(self, array: Any, device: int) -> int:
        return self._cupy.cuda.get_current_stream(device).ptr


class _Torch(Library):
    name = "torch"

    def __init__(self) -> None:
        self._torch = sys.modules["torch"]
        self._wants_grad = self._torch.is_grad_enabled
        self._increment_version = self._torch.autograd.graph.increment_version

    def view(self, array: Any) -> View:
        if array.requires_grad and self._wants_grad():
            raise ValueError(
                "the tensor requires a gradient, which SpMV, plans, kernels and calls with `out` do not give"
            )
        if not (array.is_cuda or array.is_cpu) or array.layout is not self._torch.strided:
            raise TypeError(f"a {array.layout} tensor on {array.device} is not a dense CUDA or CPU tensor")
        strides = tuple(stride * array.element_size() for stride in array.stride())
        return View(array.data_ptr(), array.shape, array.dtype, array.get_device(), strides)

    def probe(self, array: Any) -> tuple[int, Hashable]:
        try:
            form = (array.shape, array.dtype, array.device, array.stride(), array.requires_grad and self._wants_grad())
            return array.data_ptr(), form
        except RuntimeError:  # it has no dense storage, which `view` explains
            return super().probe(array)

    def empty(self, like: Any, shape: tuple[int, ...]) -> Any:
        return like.new_empty(shape)

    def contiguous(self, array: Any) -> Any:
        return array.detach().clone(memory_format=self._torch.contiguous_format)

    def stream(self, array: Any, device: int) -> int:
        # torch.cuda.current_stream() builds an object and would double the cost of a call.
        return self._torch._C._cuda_getCurrentRawStream(device)

    def dtype_name(self, dtype: Any) -> str:
        return str(dtype).removeprefix("torch.")

    def on_host(self, array: Any) -> np.ndarray:
        return (
            array.detach().view(self._torch.uint16) if array.dtype is self._torch.bfloat16 else array.detach()
        ).numpy()

    def written(self, array: Any) -> None:
        self._increment_version(array)


class _PyCuda(Library):
    name = "PyCUDA"
    ambient_context = True

    def view(self, array: Any) -> View:
        from cuda.bindings import driver

        status, device = driver.cuCtxGetDevice()
        if status:
            raise ValueError("a PyCUDA array needs its context to be current in the calling thread")
        return View(int(array.gpudata or 0), array.shape, array.dtype, int(device), array.strides)

    def empty(self, like: Any, shape: tuple[int, ...]) -> Any:
        return type(like)(shape, like.dtype, allocator=like.allocator)

    def contiguous(self, array: Any) -> Any:
        copy = self.empty(array, array.shape)
        copy[...] = array
        return copy


_LIBRARIES: dict[tuple[str, str], Callable[[], Library]] = {
    ("numpy", "ndarray"): _NumPy,
    ("cupy", "ndarray"): _CuPy,
    ("torch", "Tensor"): _Torch,
    ("pycuda.gpuarray", "GPUArray"): _PyCuda,
}


@cache
def _library_for(array_type: type) -> Library | None:
    for (module, name), library in _LIBRARIES.items():
        if module in sys.modules and issubclass(array_type, getattr(sys.modules[module], name, ())):
            return library()
    return None


def known_library(array: Any) -> Library | None:
    array_type: type = type(array)
    return _library_for(array_type)


def library_of(array: Any, operand: str) -> Library:
    array_type: type = type(array)
    library = _library_for(array_type)
    if library is None:
        raise TypeError(f"{operand} is a {array_type.__name__}: pass a CuPy, torch, PyCUDA or NumPy array")
    return library


def as_array(array: Any) -> Any:
    """`array` as a CuPy array if it is on a GPU, else as a NumPy array. Memory is shared where it can be."""
    if isinstance(array, getattr(sys.modules.get("cupy"), "ndarray", ())):
        return array
    if hasattr(array, "detach"):
        array = array.detach()
        array = array.float() if str(array.dtype) == "torch.bfloat16" else array
    if hasattr(array, "__cuda_array_interface__"):
        import cupy

        # DLPack carries the array's device, where the array interface would mean the current one.
        return cupy.from_dlpack(array) if hasattr(array, "__dlpack__") else cupy.asarray(array)
    return np.asarray(array)


def device_of(array: Any) -> int:
    """The GPU of a CuPy array, or HOST for a NumPy array."""
    return HOST if isinstance(array, np.ndarray) else array.device.id
