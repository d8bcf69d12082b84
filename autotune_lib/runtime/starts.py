"""What a matrix first runs for a case on a device."""

from dataclasses import dataclass, field
from functools import partial
from weakref import WeakValueDictionary

from autotune_lib.gpu.arrays import HOST, device_of
from autotune_lib.gpu.bound import Bound
from autotune_lib.gpu.device import Device
from autotune_lib.matrix.csr import Csr
from autotune_lib.matrix.dtypes import DTYPES
from autotune_lib.ops.binding import Problem
from autotune_lib.ops.case import Case
from autotune_lib.ops.listing import Listing
from autotune_lib.ops.quick import QuickProgram, Tasks, quick_kernel, quick_tasks
from autotune_lib.ops.resident import Resident, Shared, on_host, own_arrays, snapshot
from autotune_lib.ops.survey import Survey, survey
from autotune_lib.runtime import one_offs
from autotune_lib.runtime.dispatch import choose, schedule_for
from autotune_lib.runtime.explanation import Explanation
from autotune_lib.runtime.options import Options
from autotune_lib.runtime.quick_start import QuickStart, is_quick
from autotune_lib.runtime.schedule import Schedule
from autotune_lib.runtime.workload import Choice, Workload


@dataclass
class Structure:
    """Worked out on first use, and shared by matrices that differ only in their values."""

    survey: Survey | None = None
    quick_tasks: dict[int, Tasks] = field(default_factory=dict)  # by GPU
    estimates: dict[tuple[int, Case, Options], Explanation] = field(default_factory=dict)


def refuse_capture(device: Device, stream: int, what: str) -> None:
    if device.is_capturing(stream):
        raise RuntimeError(
            f"{what}, which cannot happen while a CUDA graph is being captured: "
            "call it, or at.plan, once before the capture"
        )


class Starter:
    def __init__(self, matrix: Csr, structure: Structure) -> None:
        self._matrix, self._structure = matrix, structure
        self._shared: dict[int, Shared] = {device_of(matrix.indptr): own_arrays(matrix)}
        self._inherited: list[object] = []

    def inherit(self, other: "Starter") -> None:
        """Takes over all that it has on devices, but for its values."""
        for index, shared in other._shared.copy().items():
            structural = {key: each for key, each in snapshot(shared).items() if key not in DTYPES}
            self._shared.setdefault(index, WeakValueDictionary()).update(structural)
            self._inherited += structural.values()

    def start(self, device: Device, case: Case, options: Options, stream: int) -> Choice | Schedule | QuickStart:
        refuse_capture(device, stream, f"the first {case.dtype} {case.op} on a matrix builds its format")
        is_new = (device.gpu.index, case, options) not in self._structure.estimates
        quick = self._quick(device, case, options) if is_new and is_quick(case, self._matrix, options) else None
        return quick or self._chosen(device, case, options, stream)

    def listing(self, device: Device, dtype: str | None) -> Bound:
        with device.setup():
            return Bound(device, Listing(self._resident(device), dtype))

    def _resident(self, device: Device) -> Resident:
        """A matrix on another GPU comes by way of the host, as only its own GPU may read it."""
        is_in_reach = device_of(self._matrix.indptr) in (HOST, device.gpu.index)
        shared = self._shared.setdefault(device.gpu.index, WeakValueDictionary())
        return Resident(device, self._matrix if is_in_reach else on_host(self._matrix), shared)

    def _quick(self, device: Device, case: Case, options: Options) -> QuickStart | None:
        resident, kernel = self._resident(device), quick_kernel(device, case, self._matrix.order is not None)
        tasks = self._structure.quick_tasks.get(device.gpu.index)
        arrays = {name: resident.held(name, case.dtype) for name in kernel.buffers}
        if tasks is None or any(array is None for array in arrays.values()):
            with device.setup():
                arrays = {name: resident.array(name, case.dtype) for name in kernel.buffers}
                tasks = tasks or quick_tasks(resident)
            self._structure.quick_tasks[device.gpu.index] = tasks
        if not tasks.is_balanced:
            return None
        bound = Bound(device, QuickProgram(device, kernel, tasks, arrays))
        return QuickStart(device, kernel.candidate, bound, partial(self._reused, device, case, options))

    def _reused(self, device: Device, case: Case, options: Options, stream: int) -> Choice | Schedule:
        one_offs.note_reuse(case, self._matrix)
        return self._chosen(device, case, options, stream)

    def _chosen(self, device: Device, case: Case, options: Options, stream: int) -> Choice | Schedule:
        if options.mode == "probe":
            device.wait_for(stream)  # whose work would disturb the times
        with device.setup():
            workload, choice = self._first_choice(device, case, options)
        return schedule_for(workload, choice) or choice

    def _first_choice(self, device: Device, case: Case, options: Options) -> tuple[Workload, Choice]:
        """An upload lasts only as long as this call."""
        resident = self._resident(device)
        matrix = resident.matrix.moved(device.xp)
        found = self._structure.survey = self._structure.survey or survey(device, matrix)
        estimates, key = self._structure.estimates, (device.gpu.index, case, options)
        workload = Workload(Problem(resident, found.features, case), found.fingerprint, options, estimates.get(key))
        uploaded = Resident(device, matrix, resident.shared, {} if options.mode == "probe" else None)
        choice = choose(workload, Problem(uploaded, found.features, case))
        if choice.explanation.basis == "estimate":
            estimates[key] = choice.explanation
        return workload, choice
