"""Keeps a first-ever call short.

Building a format on the GPU takes some twenty of CuPy's array kernels, and compiling them takes seconds. So the first
format is built on the host, while a rehearsal in the background fills the binary cache and leaves a mark there.
"""

import dataclasses
from collections.abc import Hashable
from contextlib import suppress
from pathlib import Path

import numpy as np

from autotune_lib.gpu.bound import Bound
from autotune_lib.matrix.formats.stored import Unsuitable
from autotune_lib.ops.binding import Problem
from autotune_lib.ops.operation import Candidate
from autotune_lib.runtime.background import later
from autotune_lib.runtime.workload import Workload

_MOST_ENTRIES = 4_000_000  # beyond these the host is no quicker than the compiler

_begun: set[Hashable] = set()


def _kind(problem: Problem, candidate: Candidate) -> tuple[str, ...]:
    """What decides which array kernels a build needs."""
    names = [each.kernel for each in (candidate.stages().values() if candidate.is_pipeline else [candidate])]
    values = "none" if problem.matrix.values is None else problem.matrix.values.dtype.name
    return (*names, problem.case.dtype, values)


def _mark(problem: Problem, candidate: Candidate) -> Path:
    device = problem.device
    name = "-".join([device.xp.__version__, device.gpu.model.replace("/", " "), *_kind(problem, candidate)])
    return device.binary_cache / name


def is_first_use(problem: Problem, candidate: Candidate) -> bool:
    """Whether this process has yet to load what building it needs. Only the first to ask is told so."""
    key = (problem.device, *_kind(problem, candidate))
    is_first = key not in _begun
    _begun.add(key)
    return is_first


def bind(workload: Workload, uploaded: Problem, candidate: Candidate) -> Bound:
    problem = workload.problem
    is_small = problem.matrix.nnz <= _MOST_ENTRIES
    if not (is_first_use(problem, candidate) and is_small) or _mark(problem, candidate).exists():
        return uploaded.bind(candidate)
    on_host = dataclasses.replace(problem.resident, matrix=problem.matrix.moved(np))
    bound = dataclasses.replace(problem, resident=on_host).bind(candidate)
    later(rehearse, workload, [candidate])
    return bound


def rehearse(workload: Workload, candidates: list[Candidate]) -> None:
    """Binds them for nothing but what that compiles and loads."""
    with workload.device.setup():
        problem = workload.for_trials()
        for candidate in candidates:
            with suppress(Unsuitable, MemoryError, OSError):
                problem.bind(candidate)
                mark = _mark(problem, candidate)
                mark.parent.mkdir(parents=True, exist_ok=True)
                mark.touch()
        del problem  # its memory is given back when the block ends
