"""The energy of a sparse call, for the published finalists and for cuSPARSE's algorithms."""

from collections.abc import Iterator

from autotune_lib import paths
from autotune_lib.database import store
from autotune_lib.database.objectives import ranked
from autotune_lib.gpu.energy import EnergySensor
from autotune_lib.programs.candidate import Candidate
from autotune_lib.tuning import finals
from benchmarks.energy import measured
from benchmarks.left_out import LeftOut, Line

_CONTENDERS, _SLOWDOWN = 3, 1.25  # on either side, beyond which less power does not make up for the time


def measure(case: LeftOut) -> Iterator[Line]:
    problem, device = case.problem, case.problem.device
    records = store.find(paths.PUBLISHED / paths.DATABASE_NAME, device.gpu.model, problem.case, problem.fingerprint)
    if not records:
        raise ValueError(f"{case.line['matrix']} has no published record for {case.line['case']}")
    candidates = [record.candidate for record in records if record.kernel not in problem.vendor_kernels]
    with device.setup():
        sample = problem.sample()
        entered = finals.enter(problem, sample, [*candidates, *map(Candidate, problem.vendor_kernels)], [])
        raced = finals.race(problem, [each for each in entered if each.is_right])
        ours, vendors = (
            ranked((each for each in raced if each.candidate.is_vendors == side), "time", _SLOWDOWN)[:_CONTENDERS]
            for side in (False, True)
        )
        finals.add_energy(problem, [*ours, *vendors], EnergySensor(device.gpu.uuid))
    picks = {"fastest": ours[0], "search": ranked(ours, "energy")[0], "cusparse": ranked(vendors, "energy")[0]}
    for selector, finalist in picks.items():
        yield case.line | {"kernel": problem.case.op, "selector": selector} | measured(finalist)
