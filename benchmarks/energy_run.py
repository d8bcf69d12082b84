"""The parts of the energy study, in an order that can be stopped and resumed."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

from autotune_lib import paths
from autotune_lib.campaign.bandwidth import copy_bandwidth_gb_s
from autotune_lib.campaign.config import Campaign
from autotune_lib.campaign.kernel_inputs import KernelInput, kernel_inputs
from autotune_lib.files import resume_lines, write_lines
from autotune_lib.gpu import device as devices
from autotune_lib.gpu.device import Device
from autotune_lib.programs.problem import Problem
from autotune_lib.specs.array_spec import load_array_spec, spec_path
from benchmarks.card import first_gpu
from benchmarks.energy import KernelStudy
from benchmarks.left_out import Line

_SHORT_KERNEL, _SHORT_SIZES = "jacobi_2d", {"rows": 1536, "cols": 1536}  # about 5 us on the H100


def _kernel(kernel: KernelInput, dtype: str, folder: Path, database: Path, device: Device) -> Iterator[Line]:
    bandwidth = {"copy_gb_s": round(copy_bandwidth_gb_s(device))}
    with device.setup():
        study = KernelStudy(Problem.of_arrays(device, load_array_spec(kernel.spec), dtype, kernel.sizes), folder)
        yield from (line | bandwidth if "operand_bytes" in line else line for line in study.selectors(database))


def _short_kernel(folder: Path, device: Device) -> Iterator[Line]:
    with device.setup():
        problem = Problem.of_arrays(device, load_array_spec(spec_path(_SHORT_KERNEL)), "float32", _SHORT_SIZES)
        yield from KernelStudy(problem, folder).repeats()


def run_study(campaign: Campaign, output: Path) -> list[Line]:
    """The kernels' records go into the database beside `output`."""
    parts: dict[str, Callable[[Device], Iterable[Line]]] = {}
    database = output.with_name(paths.DATABASE_NAME)
    for kernel in kernel_inputs(campaign.kernels, campaign.dtypes):
        for dtype in kernel.dtypes:
            parts[f"{kernel.name} {dtype}"] = partial(_kernel, kernel, dtype, campaign.results, database)
    parts["repeats"] = partial(_short_kernel, campaign.results)

    lines = resume_lines(output)
    for name, measure in parts.items():
        if any(line["part"] == name for line in lines):
            continue
        with first_gpu(campaign) as gpu:
            lines += [line | {"part": name} for line in measure(devices.open_device(gpu.index))]
        write_lines(output, lines)
    return lines
