"""All the GPU's work for 1,000 calls in online mode, set-up and exploration included, against an untuned rival.

The work is the sum of every kernel and copy that torch's profiler sees.
"""

import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import wait
from functools import cache, partial

import numpy as np

from autotune_lib.gpu.device import Device
from autotune_lib.gpu.driver import GpuError
from autotune_lib.matrix.formats.stored import Unsuitable
from autotune_lib.ops.sample import Sample, launch_values
from autotune_lib.programs.candidate import Candidate
from autotune_lib.runtime.ladder import Ladder
from autotune_lib.runtime.online import Online
from autotune_lib.runtime.placement import Placement
from autotune_lib.selection.choice import Basis, Choice
from autotune_lib.selection.estimate import Estimate
from autotune_lib.selection.options import Options
from autotune_lib.selection.probe import compile_all, rehearse
from autotune_lib.specs.registry import specs_for
from autotune_lib.specs.spec import Spec
from autotune_lib.tuning import finals
from benchmarks.left_out import LeftOut, Line, no_decisions

CALLS, _POINTS = 1000, 10
_BURST, _PAUSE_S = 10, 0.004  # as in an application, which leaves the search time to go on


def measure(subjects: Iterable[LeftOut]) -> Iterator[Line]:
    """SpMV's kernels with a fixed configuration are searched on their own, against that. The rest against cuSPARSE."""
    for subject in subjects:
        problem = subject.problem
        with problem.device.setup():
            sample = problem.sample()
        fixed = [spec for spec in specs_for(problem.case.op, problem.case.dtype) if spec.file.fixed]
        for spec in fixed:
            try:
                yield _against_fixed(subject, sample, spec)
            except Unsuitable:
                continue
        if not fixed:
            yield _against_vendor(subject, sample)


def _against_vendor(subject: LeftOut, sample: Sample) -> Line:
    problem, options = subject.problem, Options(subject.database, mode="online")
    device = problem.device
    with device.setup():
        vendors = finals.enter(problem, sample, list(map(Candidate, problem.vendor_kernels)), [])
        vendor = finals.race(problem, vendors)[0]
    _warm_up(subject, Estimate(problem, options, is_whole=True))
    operands = launch_values(device, sample.operands)
    ladder = Ladder(Placement(problem.matrix), device, problem.case, options)
    start = cache(partial(ladder.start, 0, is_planned=False, narrows=False))

    def call(stream: int) -> None:
        start()
        ladder(stream, *operands)

    curves = _compare(subject, sample, call, vendor.launch)
    search = ladder._online
    assert search
    return subject.line | {"searched": "all", "rival": vendor.candidate.kernel} | curves | _outcome(search)


def _against_fixed(subject: LeftOut, sample: Sample, spec: Spec) -> Line:
    problem, options = subject.problem, Options(subject.database, mode="online")
    start = Choice(Candidate(spec.name, spec.file.fixed or {}), Basis.DEFAULT, "the fixed configuration")
    with problem.device.setup():
        bound = problem.bind(start.candidate)
        rival = finals.entrant(problem, sample, start.candidate, bound)
    _warm_up(subject, Estimate(problem, options, [spec], is_whole=True))
    operands = launch_values(problem.device, sample.operands)
    with no_decisions():
        search = Online(problem, options, start, bound, [spec])
        curves = _compare(subject, sample, lambda stream: search(stream, *operands), rival.launch)
    return subject.line | {"searched": spec.name, "rival": "fixed"} | curves | _outcome(search)


def _warm_up(subject: LeftOut, estimate: Estimate) -> None:
    """Compiles every configuration, and what building each format needs."""
    kernels = [[Candidate(t.space.spec.name, each) for each in t.configurations()] for t in estimate.tables]
    wait(compile_all(subject.problem, [each for candidates in kernels for each in candidates]))
    rehearse(subject.problem, [candidates[0] for candidates in kernels])


def _outcome(search: Online) -> Line:
    choice = search.serving[0]
    return {"kernel": choice.candidate.kernel, "trials": len(choice.timings), "ended": not search.is_searching}


def _compare(subject: LeftOut, sample: Sample, online: Callable[[int], None], rival: Callable[[int], None]) -> Line:
    device = subject.problem.device
    rival_ms = _curve(device, rival, 0)
    with device.setup():
        sample.poison_outputs()
    online_ms = _curve(device, online, _PAUSE_S)
    with device.setup():
        if sample.mistake():
            raise GpuError("{matrix}, {case}: the online mode gave a wrong result".format(**subject.line))
    return {"online_ms": online_ms, "rival_ms": rival_ms}


def _curve(device: Device, launch: Callable[[int], None], pause_s: float) -> list[float]:
    """The GPU's work so far, in milliseconds, after each tenth of the calls."""
    from torch import profiler

    activities = [profiler.ProfilerActivity.CPU, profiler.ProfilerActivity.CUDA]
    with device.current(), profiler.profile(activities=activities) as profile:
        for call in range(1, CALLS + 1):
            launch(0)
            if call % _BURST == 0:
                device.wait_for(0)
                time.sleep(pause_s)
            if call % (CALLS // _POINTS) == 0:
                with profiler.record_function("point"):
                    pass
    events = profile.events()
    work = [event.time_range for event in events if event.device_type.name == "CUDA" and event.name != "point"]
    if len(work) < CALLS:
        raise GpuError(f"the profiler saw only {len(work)} kernels in {CALLS} calls")
    points = sorted(e.time_range.start for e in events if e.device_type.name == "CPU" and e.name == "point")
    parts = np.searchsorted(points[:-1], [span.start for span in work])
    return (np.bincount(parts, [span.elapsed_us() for span in work], _POINTS).cumsum() / 1e3).round(3).tolist()
