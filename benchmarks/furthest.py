"""Launches the published cases that are furthest from their floors, for a profiler to look at."""

from collections.abc import Iterator, Sequence

from autotune_lib import paths
from autotune_lib.campaign.bench import case_key
from autotune_lib.campaign.config import Campaign
from autotune_lib.campaign.inputs import inputs_of
from autotune_lib.campaign.summary import label
from autotune_lib.files import resume_lines
from autotune_lib.gpu.device import Device
from autotune_lib.ops.sample import launch_values
from autotune_lib.programs.candidate import Candidate
from autotune_lib.programs.problem import Problem
from benchmarks.card import upload


def launch(device: Device, campaigns: Sequence[Campaign], count: int) -> Iterator[str]:
    """Yields the name of each case after its launch."""
    sources = {source.name: (source, campaign) for campaign in campaigns for source in inputs_of(campaign)}
    published = resume_lines(paths.PUBLISHED / "bench.jsonl")
    tuned = [line for line in published if (line["gpu"], line["basis"]) == (device.gpu.model, "record")]
    known = [line for line in tuned if line["matrix"] in sources and line.get("floor_us")]
    lines = sorted(known, key=lambda line: line["floor_us"] / line["time_us"])[:count]
    for name in dict.fromkeys(line["matrix"] for line in lines):
        source, campaign = sources[name]
        with device.setup():
            device_matrix, found = upload(device, campaign, source)
            for line in (line for line in lines if line["matrix"] == name):
                problem = Problem.of_matrix(device_matrix, found.features, case_key(line)[2]).narrowed()
                bound, sample = problem.bind(Candidate(line["kernel"], line["parameters"])), problem.sample()
                bound(device.stream, *launch_values(device, sample.operands))
                device.synchronize()
                yield f"{name}, {label(problem.case)}: {line['time_us'] / line['floor_us']:.1f} times its floor"
