"""The array types that callers bring. No library is imported here: a caller who has its arrays has loaded it."""

import sys
from collections.abc import Callable, Hashable
from functools import lru_cache, partial
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from autotune_lib.gpu import device as devices
from autotune_lib.gpu.aligned import aligned_copy

HOST = -1
NO_FORWARD_MODE = "forward-mode differentiation (forward_ad, jvp, jacfwd) is not supported: use grad, vjp or jacrev"
_HIDDEN = "plans, kernels or calls with `out`: use a plain call, such as at.spmm(A, X)"


@lru_cache(maxsize=64)
def name_of(dtype: np.dtype[Any]) -> str:
    """NumPy works a dtype's name out in Python each time, which takes microseconds."""
    return dtype.name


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
    calls_to_learn = 1  # a plan makes a `recogniser` in this call, which is later if making one is slow

    def view(self, array: Any) -> View:
        raise NotImplementedError

    def address_and_form(self, array: Any) -> tuple[int, Hashable]:
        """The address, and a cheap token that is equal for arrays whose views differ only in their address."""
        view = self.view(array)
        return view.address, view[1:]

    def recogniser(self, array: Any) -> Callable[[Any], bool] | None:
        """Returns a test that passes only arrays of exactly this array's type and form, or None if there can be none.

        The test also fails wherever `view` or `check_untraced` would raise.
        """
        kind, form = type(array), self.address_and_form(array)[1]
        return lambda other: type(other) is kind and self.address_and_form(other)[1] == form

    def address(self, array: Any) -> int:
        return self.address_and_form(array)[0]

    def empty(self, like: Any, shape: tuple[int, ...], dtype: str | None = None) -> Any:
        """Allocates an array on the device of `like`, and by default in its dtype."""
        raise NotImplementedError

    def lasting(self, like: Any, shape: tuple[int, ...], dtype: str) -> Any:
        """Like `empty`, but later calls can write the array in any mode, such as outside torch's inference mode."""
        return self.empty(like, shape, dtype)

    def contiguous(self, array: Any) -> Any:
        """A packed and aligned copy."""
        return array.copy(order="C")

    def assign(self, array: Any, source: Any) -> None:
        array[...] = source

    def keep_for_capture(self, array: Any) -> None:
        """Makes a temporary array last as long as the graph that is being captured, if any. torch does that itself."""

    def stream(self, device: int) -> int:
        """Returns the library's current stream on that GPU."""
        return 0

    def dtype_name(self, dtype: Any) -> str:
        return name_of(dtype)

    def on_host(self, array: Any) -> np.ndarray:
        """A NumPy view of an array whose device is HOST, with bfloat16 as its bits."""
        plain = _plain(array)
        return plain.view("uint16") if plain.dtype.name == "bfloat16" else plain

    def check_untraced(self, what: str = _HIDDEN) -> None:
        """Raises if one of the library's tracers is running, since it cannot record the work that `what` names."""

    def written(self, array: Any) -> None:
        """Tells the library that a call has overwritten `array`."""


def _plain(array: Any) -> np.ndarray:
    """Views the array as a base ndarray, without a subclass's own rules, such as those of `np.matrix` for shapes."""
    if hasattr(array, "mask") and np.ma.is_masked(array):
        raise ValueError("an array has masked elements, which have no value: pass array.filled(0)")
    return np.asarray(array)


def _with_room(index: int, allocate: Callable[[], Any]) -> Any:
    """Empties the GPU's memory caches, and retries an allocation that has failed."""
    if index != HOST:
        devices.open_device(index).empty_caches()
    return allocate()


class _NumPy(Library):
    name = "NumPy"

    def view(self, array: Any) -> View:
        array = _plain(array)
        return View(array.ctypes.data, array.shape, array.dtype, HOST, array.strides)

    def empty(self, like: Any, shape: tuple[int, ...], dtype: str | None = None) -> Any:
        return np.empty(shape, dtype or like.dtype)

    def contiguous(self, array: Any) -> Any:
        return aligned_copy(_plain(array))


class _CuPy(Library):
    name = "CuPy"

    def __init__(self) -> None:
        self._cupy = sys.modules["cupy"]
        self.address = attrgetter("data.ptr")  # type: ignore[method-assign, assignment]

    def view(self, array: Any) -> View:
        data = array.data
        return View(data.ptr, array.shape, array.dtype, data.device_id, array.strides)

    def address_and_form(self, array: Any) -> tuple[int, Hashable]:
        data = array.data
        return data.ptr, (array.shape, array.dtype, data.device_id, array.strides)

    def recogniser(self, array: Any) -> Callable[[Any], bool] | None:
        kind, dtype, form = type(array), array.dtype, attrgetter("shape", "strides", "data.device_id")
        usual = form(array)
        return lambda other: type(other) is kind and other.dtype is dtype and form(other) == usual

    def empty(self, like: Any, shape: tuple[int, ...], dtype: str | None = None) -> Any:
        if (index := like.data.device_id) != self._cupy.cuda.runtime.getDevice():
            with like.device:
                return self.empty(like, shape, dtype)
        try:
            return self._cupy.ndarray(shape, dtype or like.dtype)
        except MemoryError:
            return _with_room(index, partial(self._cupy.ndarray, shape, dtype or like.dtype))

    def contiguous(self, array: Any) -> Any:
        self.assign(copy := self.empty(array, array.shape), array)
        self.keep_for_capture(copy)
        return copy

    def assign(self, array: Any, source: Any) -> None:
        with array.device:
            array[...] = source

    def keep_for_capture(self, array: Any) -> None:
        index = array.data.device_id
        devices.open_device(index).keep_for_capture(self.stream(index), array)

    def stream(self, device: int) -> int:
        return self._cupy.cuda.get_current_stream(device).ptr


class _Torch(Library):
    name = "torch"
    calls_to_learn = 2

    def __init__(self) -> None:
        torch = self._torch = sys.modules["torch"]
        self._wants_grad, self._forward_mode = torch.is_grad_enabled, torch.autograd.forward_ad
        self._increment_version = torch._C._increment_version
        self.address = torch.Tensor.data_ptr  # type: ignore[method-assign]
        # torch.cuda.current_stream() builds an object and would double the cost of a call. A CPU build lacks this.
        self.stream = getattr(torch._C, "_cuda_getCurrentRawStream", self.stream)  # type: ignore[method-assign]
        self._modes, self._jit_trace = torch._C._len_torch_dispatch_stack, torch._C._get_tracing_state
        self._function_modes = torch._C._is_torch_function_mode_enabled

    def view(self, array: Any) -> View:
        self.check_untraced()
        if array.requires_grad and self._wants_grad():
            raise ValueError("the tensor requires a gradient, which plans, kernels and calls with `out` do not give")
        if self._forward_mode._current_level >= 0 and self._forward_mode.unpack_dual(array).tangent is not None:
            raise NotImplementedError(NO_FORWARD_MODE)
        if not (array.is_cuda or array.is_cpu) or array.layout is not self._torch.strided:
            raise TypeError(f"a {array.layout} tensor on {array.device} is not a dense CUDA or CPU tensor")
        if self._torch._C._functorch.is_functorch_wrapped_tensor(array):
            raise RuntimeError(f"torch.func and vmap cannot transform {_HIDDEN}")
        if array.is_neg():
            raise ValueError("the tensor's sign is not in its memory, as for conj().imag: pass tensor.resolve_neg()")
        strides = tuple(stride * array.element_size() for stride in array.stride())
        return View(array.data_ptr(), array.shape, array.dtype, array.get_device(), strides)

    def address_and_form(self, array: Any) -> tuple[int, Hashable]:
        try:
            if not ((array.requires_grad and self._wants_grad()) or self._forward_mode._current_level >= 0):
                return array.data_ptr(), (array.shape, array.dtype, array.device, array.stride(), array.is_neg())
        except RuntimeError:  # it has no dense storage, which `view` explains
            pass
        return super().address_and_form(array)

    def recogniser(self, array: Any) -> Callable[[Any], bool] | None:
        """Uses torch.compile's tensor guard, which also fails once jit.trace, a transform or autocast has begun."""
        if (array.requires_grad and self._wants_grad()) or self._modes() or self._torch.compiler.is_compiling():
            return None
        sizes, strides = [list(array.shape)], [list(array.stride())]
        guard = self._torch._C._dynamo.guards.TensorGuards(
            array, dynamic_dims_sizes=sizes, dynamic_dims_strides=strides
        )
        check, forward_mode, modes = guard.check, self._forward_mode, self._modes
        if array.requires_grad:
            return lambda tensor: (
                check(tensor) and not self._wants_grad() and forward_mode._current_level < 0 and not modes()
            )
        return lambda tensor: check(tensor) and forward_mode._current_level < 0 and not modes()

    def check_untraced(self, what: str = _HIDDEN) -> None:
        """Raises under a tracer, which would record the result's allocation but not the launch that fills it."""
        if self._jit_trace() is not None:
            raise RuntimeError(f"torch.jit.trace cannot record {what}")
        if (self._modes() or self._function_modes()) and self._has_proxy_mode():
            raise RuntimeError(f"make_fx and torch.export cannot record {what}")

    def _has_proxy_mode(self) -> bool:
        from torch.fx.experimental.proxy_tensor import get_proxy_mode

        return get_proxy_mode() is not None

    def empty(self, like: Any, shape: tuple[int, ...], dtype: str | None = None) -> Any:
        like = like.new_empty(0, dtype=getattr(self._torch, dtype)) if dtype else like
        try:
            return like.new_empty(shape)
        except self._torch.cuda.OutOfMemoryError:
            return _with_room(like.get_device(), partial(like.new_empty, shape))

    def lasting(self, like: Any, shape: tuple[int, ...], dtype: str) -> Any:
        with self._torch.inference_mode(False):
            return self.empty(like, shape, dtype)

    def contiguous(self, array: Any) -> Any:
        return self.empty(array, array.shape).copy_(array.detach())

    def dtype_name(self, dtype: Any) -> str:
        return str(dtype).removeprefix("torch.")

    def on_host(self, array: Any) -> np.ndarray:
        plain = array.detach()
        return (plain.view(self._torch.uint16) if plain.dtype is self._torch.bfloat16 else plain).numpy()

    def written(self, array: Any) -> None:
        self._increment_version((array,))


class _PyCuda(Library):
    name = "PyCUDA"
    ambient_context = True

    def view(self, array: Any) -> View:
        from cuda.bindings import driver

        status, device = driver.cuCtxGetDevice()
        if status:
            raise ValueError("a PyCUDA array needs its context to be current in the calling thread")
        return View(int(array.gpudata or 0), array.shape, array.dtype, int(device), array.strides)

    def empty(self, like: Any, shape: tuple[int, ...], dtype: str | None = None) -> Any:
        return type(like)(shape, dtype or like.dtype, allocator=like.allocator)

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


class _ByType(dict[type, Library | None]):
    """Maps each array type to its `Library`. A type and all of its subclasses share one instance."""

    def __missing__(self, array_type: type) -> Library | None:
        for (module, name), library in _LIBRARIES.items():
            if isinstance(base := getattr(sys.modules.get(module), name, None), type) and issubclass(array_type, base):
                return self.setdefault(array_type, self.get(base) or self.setdefault(base, library()))
        return self.setdefault(array_type, None)


_by_type = _ByType()


def has_torch() -> bool:
    return sys.modules.get("torch") is not None


# This mark has the effect of torch.compiler.assume_constant_result. Without it, torch.compile would fail on reading
# `sys.modules` while that dict grows.
vars(has_torch)["_dynamo_marked_constant"] = True


def is_tensor(array: Any) -> bool:
    if not (hasattr(array, "requires_grad") and has_torch()):
        return False
    import torch

    return isinstance(array, torch.Tensor)


def known_library(array: Any) -> Library | None:
    return _by_type[type(array)]


def library_of(array: Any, operand: str) -> Library:
    library = _by_type[type(array)]
    if library is None:
        raise TypeError(f"{operand} is a {type(array).__name__}: pass a CuPy, torch, PyCUDA or NumPy array")
    return library


def as_array(array: Any) -> Any:
    """`array` as a CuPy array if it is on a GPU, else as a NumPy array. Memory is shared where it can be."""
    if isinstance(array, getattr(sys.modules.get("cupy"), "ndarray", ())):
        return array
    if hasattr(array, "detach"):
        array = array.detach().resolve_neg()
        array = array.float() if str(array.dtype) == "torch.bfloat16" else array
    if hasattr(array, "__cuda_array_interface__"):
        import cupy

        # DLPack carries the array's device, where the array interface would mean the current one.
        return cupy.from_dlpack(array) if hasattr(array, "__dlpack__") else cupy.asarray(array)
    return _plain(array)


def device_of(array: Any) -> int:
    """The GPU of a CuPy array, or HOST for a NumPy array."""
    return HOST if isinstance(array, np.ndarray) else array.device.id


def cast(array: Any, dtype: str) -> Any:
    """A packed copy in this dtype, from the same library."""
    library = library_of(array, "an array")
    library.assign(found := library.empty(array, tuple(library.view(array).shape), dtype), array)
    return found


def to_numpy(array: Any) -> np.ndarray:
    """The array on the host. One on a GPU is copied, once its library's current stream has written it."""
    view = (library := library_of(array, "an array")).view(array)
    if view.device == HOST:
        return library.on_host(array)
    packed, found = library.contiguous(array), np.empty(view.shape, library.dtype_name(view.dtype))
    _copy(library, view.device, found.ctypes.data, library.address(packed), found.nbytes)
    return found


def copied_like(values: np.ndarray, like: Any) -> Any:
    """A copy of a NumPy array, from the library of `like` and on its device."""
    library, values = library_of(like, "an array"), np.ascontiguousarray(values)
    found = library.empty(like, values.shape, values.dtype.name)
    if (view := library.view(found)).device == HOST:
        library.on_host(found)[...] = values
    else:
        _copy(library, view.device, view.address, values.ctypes.data, values.nbytes)
    return found


def _copy(library: Library, index: int, target: int, source: int, size_bytes: int) -> None:
    with (device := devices.open_device(index)).current():
        device.copy(target, source, size_bytes, stream := library.stream(index))
        device.wait_for(stream)
