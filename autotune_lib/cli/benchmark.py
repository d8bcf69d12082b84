"""`autotune bench`."""

from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from autotune_lib.campaign.bench import Line, case_key, run_bench
from autotune_lib.campaign.cards import free_gpu
from autotune_lib.campaign.host_cost import host_costs
from autotune_lib.campaign.inputs import inputs_of
from autotune_lib.campaign.jobs import gpus_of
from autotune_lib.campaign.summary import label, speed_ups
from autotune_lib.campaign.workflow import campaign_from
from autotune_lib.files import write_lines
from autotune_lib.gpu import device as devices
from autotune_lib.gpu.driver import GpuError
from autotune_lib.selection.options import options
from autotune_lib.specs.registry import using_specs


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
            write_lines(output, lines := list(host_costs(device)))
            print("\n".join("{arrays}: {call}: {host_us} us".format(**line) for line in lines))
        else:
            _show(run_bench(device, inputs, campaign.work, output, resume))
    print(f"Written to {output}")


def _show(lines: Iterable[Line]) -> None:
    """Each as it comes, and then the means."""
    gains = []
    for line in lines:
        case = label(case_key(line)[2])
        print("{matrix}, {0}: {kernel} {time_us} us, {vendor} {vendor_us} us".format(case, **line), flush=True)
        if line["all_vendor_us"]:
            gains.append((f"{case}, measured, {line['gpu']}", line["matrix"], line["vendor_us"] / line["time_us"]))
    print("\n".join(speed_ups(gains)))
