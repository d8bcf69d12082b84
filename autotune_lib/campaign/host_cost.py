"""What a call costs on the host, beside the array libraries' own sparse products."""

import statistics
import time
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from typing import Any

import numpy as np

import autotune_lib as at
from autotune_lib.api.sparse_matrix import wrap
from autotune_lib.gpu.device import Device
from autotune_lib.matrix.generators import Stencil

# Few enough that the launch queue never fills, so the host never waits for the GPU.
_CALLS = 300
_ROUNDS = 21
_PLAN = "plan(x, out=y)"


def host_costs(device: Device) -> Iterator[dict[str, Any]]:
    matrix = wrap(Stencil(generate="stencil", points=5, side=64).build(np))
    with device.current():
        for library, x, native, new_stream in _libraries(device, matrix):
            calls = _calls(matrix, x, native)
            times = {call: _host_us(device, function) for call, function in calls.items()}
            with new_stream:
                times[f"{_PLAN} on another stream"] = _host_us(device, calls[_PLAN])
            for call, host_us in times.items():
                yield {"gpu": device.gpu.model, "arrays": library, "call": call, "host_us": round(host_us, 2)}


def _libraries(device: Device, matrix: at.SparseMatrix) -> Iterator[tuple[str, Any, Any, Any]]:
    import cupyx.scipy.sparse

    host, x = matrix.to_scipy(), np.ones(matrix.shape[1])
    yield "cupy", device.xp.asarray(x), cupyx.scipy.sparse.csr_matrix(host), device.xp.cuda.Stream(non_blocking=True)
    if find_spec("torch"):
        import torch

        if torch.cuda.is_available():
            where = f"cuda:{device.gpu.index}"
            native = torch.sparse_csr_tensor(host.indptr, host.indices, host.data, host.shape, device=where)
            yield "torch", torch.as_tensor(x, device=where), native, torch.cuda.stream(torch.cuda.Stream(where))


def _calls(matrix: at.SparseMatrix, x: Any, native: Any) -> dict[str, Callable[[], Any]]:
    plan, y = at.plan("spmv", matrix, x), at.spmv(matrix, x)
    return {
        _PLAN: lambda: plan(x, out=y),
        "at.spmv(A, x)": lambda: at.spmv(matrix, x),
        "the library's own A @ x": lambda: native @ x,
    }


def _host_us(device: Device, function: Callable[[], Any]) -> float:
    times = []
    for _ in range(_ROUNDS):
        device.synchronize()
        started = time.perf_counter()
        for _ in range(_CALLS):
            function()
        times.append((time.perf_counter() - started) / _CALLS * 1e6)
    return statistics.median(times)
