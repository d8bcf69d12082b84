"""CUDA driver calls that raise, and the list of visible GPUs. Nothing here creates a context."""

import uuid
from dataclasses import dataclass
from functools import partial
from typing import Any

from cuda.bindings import driver

_AMPERE = 8
# The L1 left by the largest shared-memory carve-out, from Ampere on. The driver does not report it.
_LEAST_L1_BYTES = 28 * 1024


class GpuError(RuntimeError):
    """The GPU, its driver or a library that it needs is missing or has failed."""


def checked(result: tuple[Any, ...]) -> Any:
    """The value of a `cuda.bindings` call, which returns a status and then its outputs."""
    if result[0]:
        raise GpuError(f"CUDA call failed with {result[0].name}")
    return result[1] if len(result) > 1 else None


@dataclass(frozen=True)
class Gpu:
    index: int
    model: str
    uuid: str
    multiprocessors: int
    max_shared_bytes: int
    architecture: int = 8  # the major compute capability
    l2_bytes: int = 0  # 0 if unknown


class UnsupportedGpu(GpuError):
    """The card is too old."""


def check_supported(gpu: Gpu) -> None:
    if gpu.architecture < _AMPERE:
        raise UnsupportedGpu(
            f"the {gpu.model} has compute capability {gpu.architecture}.x, "
            f"and {_AMPERE}.0 or newer is needed, as on Ampere and later cards"
        )


@dataclass(frozen=True)
class Limits:
    """What the tile model knows of a GPU. Unless its name says otherwise, each is for one multiprocessor."""

    warp_size: int
    block_threads: int
    threads: int
    registers: int
    l1_bytes: int  # with shared memory, which is carved out of it
    shared_bytes: int
    all_l2_bytes: int
    all_multiprocessors: int


def start_driver() -> None:
    try:
        checked(driver.cuInit(0))
    except GpuError:
        raise
    except RuntimeError as error:
        raise GpuError("the NVIDIA driver's library, libcuda, cannot be loaded") from error


def is_started() -> bool:
    try:
        return not driver.cuDeviceGetCount()[0]
    except RuntimeError:
        return False


def driver_version() -> str:
    number = checked(driver.cuDriverGetVersion())
    return f"{number // 1000}.{number % 1000 // 10}"


def visible_gpus() -> list[Gpu]:
    """The GPUs that CUDA_VISIBLE_DEVICES leaves, or none if there is no working driver."""
    try:
        start_driver()
    except GpuError:
        return []
    return [_describe(index) for index in range(checked(driver.cuDeviceGetCount()))]


def _attribute(index: int, name: str) -> int:
    attribute = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
    return checked(driver.cuDeviceGetAttribute(attribute, checked(driver.cuDeviceGet(index))))


def _describe(index: int) -> Gpu:
    handle = checked(driver.cuDeviceGet(index))
    # Before CUDA 13, the plain name gives a MIG instance the UUID of its whole card.
    uuid_of = getattr(driver, "cuDeviceGetUuid_v2", driver.cuDeviceGetUuid)
    return Gpu(
        index=index,
        model=checked(driver.cuDeviceGetName(256, handle)).split(b"\0")[0].decode(),
        uuid=f"GPU-{uuid.UUID(bytes=bytes(checked(uuid_of(handle)).bytes))}",
        multiprocessors=_attribute(index, "MULTIPROCESSOR_COUNT"),
        max_shared_bytes=_attribute(index, "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
        architecture=_attribute(index, "COMPUTE_CAPABILITY_MAJOR"),
        l2_bytes=_attribute(index, "L2_CACHE_SIZE"),
    )


def has_memory_pools(gpu: Gpu) -> bool:
    """Whether the GPU supports stream-ordered memory pools. A fractional vGPU does not."""
    return bool(_attribute(gpu.index, "MEMORY_POOLS_SUPPORTED"))


def limits_of(gpu: Gpu) -> Limits:
    ask = partial(_attribute, gpu.index)
    shared_bytes = ask("MAX_SHARED_MEMORY_PER_MULTIPROCESSOR")
    return Limits(
        warp_size=ask("WARP_SIZE"),
        block_threads=ask("MAX_THREADS_PER_BLOCK"),
        threads=ask("MAX_THREADS_PER_MULTIPROCESSOR"),
        registers=ask("MAX_REGISTERS_PER_MULTIPROCESSOR"),
        l1_bytes=shared_bytes + _LEAST_L1_BYTES,
        shared_bytes=shared_bytes,
        all_l2_bytes=gpu.l2_bytes,
        all_multiprocessors=gpu.multiprocessors,
    )


def is_capturing(stream: int) -> bool:
    """Whether `stream` records into a CUDA graph, or would disturb a stream that does."""
    status, capture = driver.cuStreamIsCapturing(stream)
    return status == driver.CUresult.CUDA_ERROR_STREAM_CAPTURE_IMPLICIT or bool(checked((status, capture)))
