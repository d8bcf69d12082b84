"""Times what the public call picks beside every vendor algorithm, in one interleaved run."""

import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from autotune_lib.campaign.bandwidth import copy_bandwidth_gb_s, csr_bytes, floor_us
from autotune_lib.campaign.inputs import Input
from autotune_lib.campaign.work import Work
from autotune_lib.database import store
from autotune_lib.files import resume_lines, write_lines
from autotune_lib.gpu import cusparse
from autotune_lib.gpu.device import Device
from autotune_lib.gpu.driver import GpuError
from autotune_lib.ops import OPERATIONS
from autotune_lib.ops.case import Case
from autotune_lib.programs.bound import Bound
from autotune_lib.programs.candidate import Candidate
from autotune_lib.programs.device_matrix import DeviceMatrix, own_arrays
from autotune_lib.programs.problem import Problem
from autotune_lib.selection.choice import Choice
from autotune_lib.selection.lookups import databases
from autotune_lib.selection.options import Options, current_options
from autotune_lib.selection.sources import choose
from autotune_lib.specs.registry import specs_for
from autotune_lib.tuning import finals
from autotune_lib.tuning.finals import Finalist

Line = dict[str, Any]


def case_key(line: Line) -> tuple[Any, ...]:
    return line["gpu"], line["matrix"], Case(line["op"], line["dtype"], line["variant"], line["width"])


def run_bench(device: Device, inputs: Sequence[Input], work: Work, output: Path, resume: bool) -> Iterator[Line]:
    """Yields each case's result line. `output` is first written at the first new line, and is valid after each one."""
    done = {case_key(line): line for line in (resume_lines(output) if resume else [])}
    copy_gb_s = copy_bandwidth_gb_s(device)
    for source in inputs:
        with device.setup():
            matrix = work.as_measured(source.load(device.xp))
            device_matrix = DeviceMatrix(device, matrix, own_arrays(matrix))
            keys = {case: (device.gpu.model, source.name, case) for case in source.work(work).cases(matrix)}
            for case, key in keys.items():
                if key not in done:
                    line = {"gpu": device.gpu.model, "matrix": source.name, "generated": source.recipe is not None}
                    steps = {each: done[other] for each, other in keys.items() if other in done}
                    done[key] = line | measure_case(Problem.with_features(device_matrix, case), steps, copy_gb_s)
                    write_lines(output, done.values())
            del matrix, device_matrix
        yield from (done[key] for key in keys.values())


def first_choice(problem: Problem, options: Options) -> tuple[Choice, Bound]:
    """Finds the features, chooses and binds, as for a new matrix that is on the device."""
    return choose(Problem.with_features(problem.device_matrix, problem.case), options)


def measure_case(
    problem: Problem,
    earlier: dict[Case, Line],
    copy_gb_s: float,
    others: Mapping[str, tuple[Choice, Bound]] = {},
    more_vendors: Mapping[str, Bound] = {},
) -> Line:
    """Times the usual choice beside the vendor's algorithms and `others`, whose keys name fields of the result line.

    Without `others`, deterministic mode's pick is timed as "untuned".
    """
    device, matrix, case = problem.device, problem.matrix, problem.case
    sample = problem.sample()
    device.synchronize()
    started = time.perf_counter()
    choice, bound = first_choice(problem, current_options())
    picked = finals.entrant(problem, sample, choice.candidate, bound)
    setup_ms = (time.perf_counter() - started) * 1e3
    ours, named = [picked], dict[str, Finalist]()
    for name, (other, other_bound) in (
        others or {"untuned": first_choice(problem, Options(deterministic=True))}
    ).items():
        same = next((each for each in ours if each.candidate == other.candidate), None)
        ours.append(named.setdefault(name, same or finals.entrant(problem, sample, other.candidate, other_bound)))
    if wrong := next((each.candidate for each in ours if not each.is_right), None):
        raise GpuError(f"{wrong.kernel} gave a wrong result with {wrong.parameters}")
    # An algorithm that is less exact than ours is never dispatched, but it still counts as the baseline.
    vendors = finals.enter(problem, sample, vendor_candidates(problem, earlier), [])
    vendors += [finals.entrant(problem, sample, Candidate(name), each) for name, each in more_vendors.items()]
    pairs = [finals.enter(problem, sample, pair, []) for pair in _fixed_and_tuned(problem)]
    finals.race(problem, list(dict.fromkeys([*ours, *vendors, *(each for pair in pairs for each in pair)])))

    vendor = min(vendors, key=lambda finalist: finalist.time_us, default=named["untuned"])
    line = {
        **{"op": case.op, "dtype": case.dtype, "width": case.width, "variant": case.variant, "nnz": matrix.nnz},
        **{"kernel": choice.candidate.kernel, "parameters": choice.candidate.parameters, "basis": choice.basis.value},
        "time_us": round(picked.time_us, 3),
        "vendor": vendor.candidate.kernel if vendors else "default",
        "vendor_us": round(vendor.time_us, 3),
        "vendor_version": cusparse.version(),
        "setup_ms": round(setup_ms, 2),
        "format_bytes": bound.size_bytes,
        "csr_bytes": csr_bytes(matrix, case),
        "floor_us": floor_us(matrix, case, copy_gb_s),
        **{name: each.candidate.kernel for name, each in named.items()},
        **{f"{name}_us": round(each.time_us, 3) for name, each in named.items()},
        "all_vendor_us": _times(vendors),
        "inexact_vendors": [finalist.candidate.kernel for finalist in vendors if not finalist.is_right],
        "copy_gb_s": round(copy_gb_s),
        "origin": "measured",
    }
    if case.op != "spmv":
        return line
    fixed, tuned = ([pair[side] for pair in pairs] for side in (0, 1))
    gb_s = round((bound.size_bytes + OPERATIONS[case.op].operand_bytes(matrix, case)) / picked.time_us / 1e3)
    return line | {"gb_s": gb_s, "fixed_us": _times(fixed), "tuned_us": _times(tuned)}


def _times(finalists: Sequence[Finalist]) -> dict[str, float]:
    return {finalist.candidate.kernel: round(finalist.time_us, 3) for finalist in finalists}


def vendor_candidates(problem: Problem, earlier: dict[Case, Line]) -> list[Candidate]:
    def best(step: Problem, from_vendor: bool) -> list[Candidate]:
        line = earlier[step.case]
        if from_vendor:
            return [Candidate(line["vendor"])] if line["all_vendor_us"] else []
        return [Candidate(line["kernel"], line["parameters"])]

    composites = [candidate for candidate in problem.composites(best) if candidate.is_vendors]
    return [*map(Candidate, problem.vendor_kernels), *composites]


def _fixed_and_tuned(problem: Problem) -> Iterator[list[Candidate]]:
    """Yields the fixed and the tuned configuration of each kernel that has both a `fixed` field and a record."""
    for spec in specs_for(problem.case.op, problem.case.dtype):
        if spec.file.fixed:
            subject = (problem.device.gpu.model, problem.case, problem.fingerprint)
            records = [record for path in databases(current_options()) for record in store.find(path, *subject)]
            fixed = Candidate(spec.name, spec.file.fixed)
            own = (r for r in records if (r.gpu, r.kernel) == (subject[0], spec.name) and problem.accepts(r.candidate))
            tuned = [r.candidate for r in own if problem.is_current(fixed, r.source_hash)]
            if tuned:
                yield [fixed, tuned[0]]
