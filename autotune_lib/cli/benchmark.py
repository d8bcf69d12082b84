"""`autotune bench`."""

import statistics
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import nullcontext
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

import autotune_lib as at
from autotune_lib.api.sparse_matrix import wrap
from autotune_lib.campaign.bench import Line, case_key, run_bench
from autotune_lib.campaign.gpus import free_gpu
from autotune_lib.campaign.inputs import inputs_of
from autotune_lib.campaign.jobs import gpus_of
from autotune_lib.campaign.summary import label, speed_ups
from autotune_lib.campaign.workflow import campaign_from
from autotune_lib.files import write_lines
from autotune_lib.gpu import device as devices
from autotune_lib.gpu.arrays import library_of
from autotune_lib.gpu.device import Device
from autotune_lib.gpu.driver import GpuError
from autotune_lib.matrix.generators import Stencil
from autotune_lib.selection.options import options
from autotune_lib.specs.registry import using_specs

# Few enough that the launch queue never fills, so the host never waits for the GPU.
_CALLS = 300
_ROUNDS, _WIDTH = 21, 16
_PLAN = "plan(x, out=y)"


def benchmark(config: Mapping[str, Any], output: Path | None, resume: bool, host_cost: bool) -> None:
    campaign = campaign_from(config)
    inputs, gpus = inputs_of(campaign), gpus_of(campaign)
    if not inputs:
        raise ValueError("a benchmark compares with cuSPARSE, so it needs `matrices`")
    if not gpus:
        raise GpuError("a benchmark needs a GPU and none is visible: `autotune doctor` says why")
    output = output or campaign.results / ("host_cost.jsonl" if host_cost else "bench.jsonl")
    database = options(database=campaign.database) if campaign.database.exists() else nullcontext()
    specs = using_specs(campaign.own_spec_files)
    with free_gpu([gpu for gpu in gpus if gpu.model == gpus[0].model]) as gpu, database, specs:
        device = devices.open_device(gpu.index)
        if host_cost:
            write_lines(output, lines := list(_host_costs(device)))
            print("\n".join("{arrays}: {call}: {host_us} us".format(**line) for line in lines))
        else:
            _show(run_bench(device, inputs, campaign.work, output, resume))
    print(f"Written to {output}")


def _show(lines: Iterable[Line]) -> None:
    """Prints each line as it comes, and then the means."""
    gains = []
    for line in lines:
        case = label(case_key(line)[2])
        print("{matrix}, {0}: {kernel} {time_us} us, {vendor} {vendor_us} us".format(case, **line), flush=True)
        if line["all_vendor_us"]:
            gains.append((f"{case}, measured, {line['gpu']}", line["matrix"], line["vendor_us"] / line["time_us"]))
    print("\n".join(speed_ups(gains)))


def _host_costs(device: Device) -> Iterator[Line]:
    """What a call costs on the host, beside the array libraries' own sparse products."""
    matrix = wrap(Stencil(generate="stencil", points=5, side=64).build(np))
    with device.current():
        for library, x, native, new_stream in _libraries(device, matrix):
            calls = _calls(matrix, x, native)
            times = _host_us(device, calls)
            with new_stream:
                times |= _host_us(device, {f"{_PLAN} on another stream": calls[_PLAN]})
            if library == "torch":
                times |= _host_us(device, both_passes(matrix, x))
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


def both_passes(matrix: at.SparseMatrix, like: Any) -> dict[str, Callable[[], Any]]:
    """SpMM under autograd on a square matrix, and the least that torch needs for those two launches."""
    import torch

    grad = like.new_ones((matrix.shape[0], _WIDTH), dtype=torch.float32)
    x, stride, stream = grad.clone().requires_grad_(), 4 * _WIDTH, library_of(like, "x").stream(like.get_device())

    def launching(side: at.SparseMatrix) -> Any:
        launch = at.plan("spmm", side, grad)._run

        def run(_: Any, dense: Any) -> Any:
            launch(stream, dense.data_ptr(), 0, (result := dense.new_empty(dense.shape)).data_ptr(), stride, stride)
            return result

        return staticmethod(run)

    empty: Any = type(
        "Empty", (torch.autograd.Function,), {"forward": launching(matrix), "backward": launching(matrix.T)}
    )
    return {
        "at.spmm(A, X) with its backward pass": lambda: torch.autograd.grad(at.spmm(matrix, x), x, grad),
        "an empty autograd.Function with those launches": lambda: torch.autograd.grad(empty.apply(x), x, grad),
    }


def _host_us(device: Device, functions: Mapping[str, Callable[[], Any]]) -> dict[str, float]:
    """The functions take turns, since the host's own speed drifts."""
    times: dict[str, list[float]] = {name: [] for name in functions}
    for _ in range(_ROUNDS):
        for name, function in functions.items():
            device.synchronize()
            started = time.perf_counter()
            for _ in range(_CALLS):
                function()
            times[name].append((time.perf_counter() - started) / _CALLS * 1e6)
    return {name: statistics.median(each) for name, each in times.items()}
