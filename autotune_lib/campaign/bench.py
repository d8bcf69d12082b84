"""Times what the public call picks beside every vendor algorithm, in one interleaved run."""

import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from autotune_lib.campaign.bandwidth import copy_bandwidth_gb_s, csr_bytes, floor_us
from autotune_lib.campaign.inputs import Input
from autotune_lib.campaign.work import Work
from autotune_lib.database import store
from autotune_lib.files import resume_lines, write_lines
from autotune_lib.gpu.device import Device
from autotune_lib.gpu.driver import GpuError
from autotune_lib.matrix.features import features_of
from autotune_lib.matrix.hashing import fingerprint
from autotune_lib.ops.binding import Problem, source_hash
from autotune_lib.ops.case import Case
from autotune_lib.ops.operation import Candidate
from autotune_lib.ops.resident import Resident, own_arrays
from autotune_lib.ops.survey import survey
from autotune_lib.runtime.dispatch import choose
from autotune_lib.runtime.knowledge import databases
from autotune_lib.runtime.options import Options, current_options
from autotune_lib.runtime.workload import Choice, Workload
from autotune_lib.specs.spec import specs_for
from autotune_lib.tuning import finals
from autotune_lib.tuning.finals import Finalist

Line = dict[str, Any]


def case_key(line: Line) -> tuple[Any, ...]:
    return line["gpu"], line["matrix"], Case(line["op"], line["dtype"], line["variant"], line["width"])


def run_bench(device: Device, inputs: Sequence[Input], work: Work, output: Path, resume: bool) -> Iterator[Line]:
    """Yields each case's line. `output` is untouched until there is a first new line, and whole after each."""
    done = {case_key(line): line for line in (resume_lines(output) if resume else [])}
    copy_gb_s = copy_bandwidth_gb_s(device)
    for source in inputs:
        with device.setup():
            matrix = work.as_measured(source.load(device.xp))
            resident, features = Resident(device, matrix, own_arrays(matrix)), features_of(matrix)
            keys = {case: (device.gpu.model, source.name, case) for case in source.work(work).cases(matrix)}
            for case, key in keys.items():
                if key not in done:
                    line = {"gpu": device.gpu.model, "matrix": source.name, "generated": source.recipe is not None}
                    stages = {each: done[other] for each, other in keys.items() if other in done}
                    done[key] = line | _measure(Problem(resident, features, case), stages, copy_gb_s)
                    write_lines(output, done.values())
            del matrix, resident
        yield from (done[key] for key in keys.values())


def first_choice(problem: Problem, options: Options) -> Choice:
    """All that a first call does for a matrix that is on the device."""
    found = survey(problem.device, problem.matrix)
    problem = Problem(problem.resident, found.features, problem.case)
    return choose(Workload(problem, found.fingerprint, options), problem)


def _measure(problem: Problem, earlier: dict[Case, Line], copy_gb_s: float) -> Line:
    device, matrix, case = problem.device, problem.matrix, problem.case
    sample = problem.sample()
    device.synchronize()
    started = time.perf_counter()
    choice = first_choice(problem, current_options())
    explanation, bound = choice.explanation, choice.bound
    picked = finals.entrant(problem, sample, explanation._candidate, bound)
    setup_ms = (time.perf_counter() - started) * 1e3
    if not picked.is_right:
        raise GpuError(f"{explanation.kernel} gave a wrong result with {explanation.parameters}")

    default = first_choice(problem, Options(deterministic=True))
    is_default = default.candidate == picked.candidate
    untuned = picked if is_default else finals.entrant(problem, sample, default.candidate, default.bound)
    # An algorithm that is less exact than ours is never dispatched, but it still counts as the baseline.
    vendors = finals.enter(problem, sample, vendor_candidates(problem, earlier), [])
    pairs = [finals.enter(problem, sample, pair, []) for pair in _fixed_and_tuned(problem)]
    finals.race(problem, list(dict.fromkeys([picked, untuned, *vendors, *(each for pair in pairs for each in pair)])))

    vendor = min(vendors, key=lambda finalist: finalist.time_us, default=untuned)
    line = {
        **{"op": case.op, "dtype": case.dtype, "width": case.width, "variant": case.variant, "nnz": matrix.nnz},
        **{"kernel": explanation.kernel, "parameters": explanation.parameters, "basis": explanation.basis},
        "time_us": round(picked.time_us, 3),
        "vendor": vendor.candidate.kernel if vendors else "default",
        "vendor_us": round(vendor.time_us, 3),
        "setup_ms": round(setup_ms, 2),
        "format_bytes": bound.size_bytes,
        "csr_bytes": csr_bytes(matrix, case),
        "floor_us": floor_us(matrix, case, copy_gb_s),
        "untuned": default.candidate.kernel,
        "untuned_us": round(untuned.time_us, 3),
        "all_vendor_us": _times(vendors),
        "inexact_vendors": [finalist.candidate.kernel for finalist in vendors if not finalist.is_right],
        "copy_gb_s": round(copy_gb_s),
        "origin": "measured",
    }
    if case.op != "spmv":
        return line
    fixed, tuned = ([pair[side] for pair in pairs] for side in (0, 1))
    gb_s = round((bound.size_bytes + problem.operation.operand_bytes(matrix, case)) / picked.time_us / 1e3)
    return line | {"gb_s": gb_s, "fixed_us": _times(fixed), "tuned_us": _times(tuned)}


def _times(finalists: Sequence[Finalist]) -> dict[str, float]:
    return {finalist.candidate.kernel: round(finalist.time_us, 3) for finalist in finalists}


def vendor_candidates(problem: Problem, earlier: dict[Case, Line]) -> list[Candidate]:
    def best(stage: Problem, from_vendor: bool) -> Candidate | None:
        line = earlier[stage.case]
        if from_vendor:
            return Candidate(line["vendor"]) if line["all_vendor_us"] else None
        return Candidate(line["kernel"], line["parameters"])

    pipelines = [candidate for candidate in problem.pipelines(best) if candidate.is_vendors]
    return [*map(Candidate, problem.vendor_kernels), *pipelines]


def _fixed_and_tuned(problem: Problem) -> Iterator[list[Candidate]]:
    """For each kernel that has a fixed configuration and a record, those two."""
    for spec in specs_for(problem.case.op, problem.case.dtype):
        if spec.file.fixed:
            subject = (problem.device.gpu.model, problem.case, fingerprint(problem.matrix))
            records = [record for path in databases(current_options()) for record in store.find(path, *subject)]
            fixed = Candidate(spec.name, spec.file.fixed)
            tuned = [
                r.candidate
                for r in records
                if (r.gpu, r.source_hash) == (subject[0], source_hash(fixed)) and problem.accepts(r.candidate)
            ]
            if tuned:
                yield [fixed, tuned[0]]
