"""What is lost by running another GPU model's winner in place of a model's own."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence

from autotune_lib import paths
from autotune_lib.binding.problem import Problem
from autotune_lib.campaign.config import Campaign
from autotune_lib.campaign.inputs import inputs_of
from autotune_lib.campaign.summary import label, table
from autotune_lib.database import store
from autotune_lib.gpu.device import Device
from autotune_lib.gpu.driver import GpuError
from autotune_lib.tuning import finals
from benchmarks.left_out import Line
from benchmarks.uploading import upload


def measure(device: Device, campaign: Campaign) -> Iterator[Line]:
    for source in inputs_of(campaign):
        with device.setup():
            resident, found = upload(device, campaign, source)
            for case in campaign.cases(resident.matrix):
                about = {"gpu": device.gpu.model, "matrix": source.name, "op": case.op, "case": label(case)}
                yield from _race(Problem.of_matrix(resident, found.features, case, found.fingerprint), about)


def _race(problem: Problem, about: Line) -> Iterator[Line]:
    model = problem.device.gpu.model
    records = store.find(paths.PUBLISHED / paths.DATABASE_NAME, model, problem.case, problem.fingerprint)
    winners = {record.gpu: record.candidate for record in reversed(records)}
    if model not in winners or len(winners) < 2:
        raise ValueError("{matrix}, {case} needs published records for the {gpu} and another model".format(**about))
    sample, winner = problem.sample(), winners.pop(model)
    own = finals.entrant(problem, sample, winner, problem.bind(winner))
    for other, candidate in winners.items():
        theirs = own if candidate == winner else finals.entrant(problem, sample, candidate, problem.bind(candidate))
        if wrong := [each.candidate for each in (own, theirs) if not each.is_right]:
            raise GpuError(f"{wrong[0]} gave a wrong result")
        finals.race(problem, list(dict.fromkeys([own, theirs])))
        yield about | {
            **{"kernel": winner.kernel, "time_us": round(own.time_us, 3), "same_choice": theirs is own},
            **{"other": other, "other_kernel": candidate.kernel, "other_us": round(theirs.time_us, 3)},
            "origin": "measured",
        }


def summarise(lines: Sequence[Line]) -> str:
    groups: dict[tuple[str, str, str], list[Line]] = defaultdict(list)
    for line in lines:
        for op in ("all", line["op"]):
            groups[line["gpu"], line["other"], op].append(line)
    header = ("measured on", "choices of", "operation", "cases", "same choice", "same kernel", "over own time (worst)")
    return "\n".join(table(header, [[*key, *_cells(group)] for key, group in groups.items()]))


def _cells(lines: Sequence[Line]) -> list[str]:
    losses = [(line["other_us"] / line["time_us"], f"{line['matrix']}, {line['case']}") for line in lines]
    mean, (worst, where) = statistics.geometric_mean(loss for loss, _ in losses), max(losses)
    same = sum(line["same_choice"] for line in lines), sum(line["kernel"] == line["other_kernel"] for line in lines)
    return [*map(str, (len(lines), *same)), f"{mean:.3f} ({worst:.2f}, {where})"]
