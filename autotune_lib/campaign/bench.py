"""Times what the public call picks beside every vendor algorithm, in one interleaved run."""

import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import autotune_lib as at
from autotune_lib.api.sparse_matrix import wrap
from autotune_lib.campaign.bandwidth import copy_bandwidth_gb_s
from autotune_lib.campaign.config import Work
from autotune_lib.campaign.inputs import Input, with_random_values
from autotune_lib.database import store
from autotune_lib.files import resume_lines, write_lines
from autotune_lib.gpu.device import Device
from autotune_lib.gpu.driver import GpuError
from autotune_lib.matrix.csr import Csr
from autotune_lib.matrix.features import features_of
from autotune_lib.matrix.hashing import fingerprint
from autotune_lib.ops import OPERATIONS
from autotune_lib.ops.binding import Problem
from autotune_lib.ops.operation import Candidate, Case
from autotune_lib.runtime.dispatch import choose, databases
from autotune_lib.runtime.options import Options, current_options
from autotune_lib.specs.spec import specs_for
from autotune_lib.tuning import finals

Line = dict[str, Any]


def case_key(line: Line) -> tuple[Any, ...]:
    return line["gpu"], line["matrix"], line["op"], line["dtype"]


def run_bench(device: Device, inputs: Sequence[Input], work: Work, output: Path, resume: bool) -> Iterator[Line]:
    """Yields each case's line. `output` is untouched until there is a first new line, and whole after each."""
    earlier = resume_lines(output) if resume else []
    done = {case_key(line): line for line in earlier}
    copy_gb_s = copy_bandwidth_gb_s(device)
    for source in inputs:
        keys = [(device.gpu.model, source.name, op, dtype) for op in work.operations for dtype in work.dtypes]
        if missing := [key for key in keys if key not in done]:
            with device.setup():
                matrix = source.load(device.xp)
                matrix = with_random_values(matrix) if work.random_values else matrix
                for key in missing:
                    line = {"gpu": device.gpu.model, "matrix": source.name, "generated": source.recipe is not None}
                    line |= _measure(device, matrix, OPERATIONS[key[2]].case(matrix, key[3]))
                    done[key] = line | {"copy_gb_s": round(copy_gb_s), "origin": "measured"}
                    write_lines(output, done.values())
        yield from (done[key] for key in keys)


def _measure(device: Device, matrix: Csr, case: Case) -> Line:
    problem = Problem(device, matrix, features_of(matrix), case)
    sample = problem.operation.sample(matrix, case)
    dense = [operand for operand in sample.operands if operand.ndim and operand is not sample.output]
    sample.spoil()
    device.synchronize()
    started = time.perf_counter()
    plan: Any = at.plan(case.op, wrap(matrix), *dense)
    plan(*dense, out=sample.output)
    device.synchronize()
    setup_ms = (time.perf_counter() - started) * 1e3
    if not sample.is_right():
        raise GpuError(f"{plan.explanation.kernel} gave a wrong result with {plan.explanation.parameters}")

    picked = finals.Finalist(Candidate("picked"), lambda _: plan(*dense, out=sample.output))
    default, _ = choose(problem, "", Options(database=None, deterministic=True))
    (untuned,) = finals.enter(problem, sample, [Candidate(default.kernel, default.parameters)], [])
    vendors = finals.enter(problem, sample, list(map(Candidate, problem.operation.vendor_kernels)), [])
    pairs = [finals.enter(problem, sample, pair, []) for pair in _fixed_and_tuned(problem)]
    finals.race(problem, [picked, untuned, *vendors, *(finalist for pair in pairs for finalist in pair)])

    vendor = min(vendors, key=lambda finalist: finalist.time_us)
    format_bytes = plan._run.size_bytes
    moved_bytes = format_bytes + problem.operation.operand_bytes(matrix, case)
    return {
        "op": case.op,
        "dtype": case.dtype,
        "width": case.width,
        "variant": case.variant,
        "nnz": matrix.nnz,
        "kernel": plan.explanation.kernel,
        "parameters": plan.explanation.parameters,
        "basis": plan.explanation.basis,
        "time_us": round(picked.time_us, 3),
        "vendor": vendor.candidate.kernel,
        "vendor_us": round(vendor.time_us, 3),
        "setup_ms": round(setup_ms, 2),
        "format_bytes": format_bytes,
        "gb_s": round(moved_bytes / picked.time_us / 1e3),
        "untuned": default.kernel,
        "untuned_us": round(untuned.time_us, 3),
        "all_vendor_us": {finalist.candidate.kernel: round(finalist.time_us, 3) for finalist in vendors},
        "fixed_us": {fixed.candidate.kernel: round(fixed.time_us, 3) for fixed, _ in pairs},
        "tuned_us": {tuned.candidate.kernel: round(tuned.time_us, 3) for _, tuned in pairs},
    }


def _fixed_and_tuned(problem: Problem) -> Iterator[list[Candidate]]:
    """For each kernel that has a fixed configuration and a record, those two."""
    subject = (problem.device.gpu.model, problem.case, fingerprint(problem.matrix))
    records = [record for path in databases(current_options()) for record in store.find(path, *subject)]
    for spec in specs_for(problem.case.op, problem.case.dtype):
        tuned = next((r for r in records if r.source_hash == spec.source_hash and spec.file.lists(r.parameters)), None)
        if spec.file.fixed and tuned:
            yield [Candidate(spec.name, spec.file.fixed), tuned.candidate]
