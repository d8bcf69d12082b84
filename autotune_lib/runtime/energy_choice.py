"""Picks from the records' time/energy front, and says so when there is none to pick from."""

import dataclasses
import warnings
from collections.abc import Iterator

from autotune_lib.database import front
from autotune_lib.ops.array_problem import AnyProblem
from autotune_lib.ops.case import Case
from autotune_lib.runtime import knowledge
from autotune_lib.runtime.explanation import Explanation
from autotune_lib.runtime.options import Options


def from_records(problem: AnyProblem, fingerprint: str, options: Options) -> Iterator[Explanation]:
    """The best first, for an energy objective. Only today's kernels on this very input and GPU model count."""
    if options.objective == "time" or options.deterministic:
        return
    model = problem.device.gpu.model
    for found, path in knowledge.records(options, model, problem.case, fingerprint):
        usable = (record for record in found if record.gpu == model and problem.accepts(record.candidate))
        current = [record for record in usable if problem.source_hash(record.candidate) == record.source_hash]
        measured = [record for record in current if record.energy_uj]
        if all(record.candidate.is_vendors for record in measured) and len(measured) < len(found):
            continue  # the vendor would win for want of a rival
        vendor_uj = next((record.energy_uj for record in measured if record.kernel == record.vendor), None)
        goal = front.described(options.objective, options.max_slowdown)
        for record in front.ranked(current, options.objective, options.max_slowdown):
            why = f"the {goal} among {len(measured)} records, {record.origin} on the {model}, in {path}"
            times = (record.time_us, record.vendor, record.vendor_us)
            yield Explanation(record.kernel, record.parameters, "record", why, *times, (), record.energy_uj, vendor_uj)


def admitted(for_time: Explanation, case: Case, options: Options) -> Explanation:
    """A choice made for time, with a warning if something else was asked for."""
    if options.objective == "time":
        return for_time
    cause = "there is no energy record for this input, GPU and source: tune it with that objective"
    if for_time.basis == "host":
        cause = "it runs on the host, where energy is not measured"
    elif options.deterministic:
        cause = "deterministic mode reads no energy record"
    notice = f"{case.op} in {case.dtype} is chosen for time, not for the objective {options.objective}, because {cause}"
    warnings.warn(notice, stacklevel=2)
    return dataclasses.replace(for_time, why=f"{for_time.why}; {notice}")
