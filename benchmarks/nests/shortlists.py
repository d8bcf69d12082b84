"""The joules of a generated kernel with tiles of 32, with the tile model's shortlist, and after a wider search."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from autotune_lib.database.objectives import ranked
from autotune_lib.gpu.device import Device
from autotune_lib.tuning.cases import tune_arrays
from autotune_lib.tuning.settings import Settings
from benchmarks.left_out import Line
from benchmarks.nests.polybench import Case, OnGpu, with_tiles_of_32

_TUNINGS = {"shortlist": Settings(objective="energy", strategy="eatss"), "search": Settings(objective="energy")}


def measure(device: Device, chosen: Sequence[Case]) -> Iterator[Line]:
    """Each pick is measured afresh, since the least of several readings is biased low."""
    for case in chosen:
        held = OnGpu(device, case)
        line: Line = {**held.line, "origin": "measured"}
        picks = {"default": with_tiles_of_32(held.problem)}
        for name, settings in _TUNINGS.items():
            with TemporaryDirectory() as folder, device.setup():
                result = tune_arrays(held.problem, held.spec, settings, Path(folder, "trials.jsonl"))
            own = (each for each in result.records if not each.candidate.is_vendors)
            picks[name], line[f"{name}_trials"] = ranked(own, "energy")[0].candidate, len(result.trials)
            line[f"{name}_tuning_s"] = round(result.compile_s + result.tuning_s, 1)
        for name, candidate in picks.items():
            line[f"{name}_ms"], line[f"{name}_energy_j"] = held.figures_of(candidate)
            line[f"{name}_parameters"] = candidate.parameters
        yield line
