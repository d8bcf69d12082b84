"""Binds an operation's most general kernel to the CSR arrays as they are, with no features or estimate."""

from functools import cache, lru_cache
from operator import itemgetter
from typing import Any

import numpy as np

from autotune_lib.gpu.device import Device
from autotune_lib.gpu.driver import Gpu
from autotune_lib.gpu.launcher import launcher
from autotune_lib.matrix.features import FEATURE_NAMES
from autotune_lib.matrix.formats import FORMATS
from autotune_lib.matrix.formats.stored import Stored, Unsuitable
from autotune_lib.ops import OPERATIONS
from autotune_lib.ops.case import Case
from autotune_lib.programs.bound import Bound
from autotune_lib.programs.builders import sparse_program
from autotune_lib.programs.candidate import Candidate
from autotune_lib.programs.device_matrix import DeviceMatrix
from autotune_lib.programs.leaving import leaving_geometry, leaving_source
from autotune_lib.programs.problem import Problem
from autotune_lib.programs.program import Launch
from autotune_lib.programs.quick_formats import BLOCK_SIZE, QUICK_FORMATS, Known
from autotune_lib.specs.registry import specs_for
from autotune_lib.specs.space import Configuration, Space
from autotune_lib.specs.spec import Spec

# The features of a typical sampled graph stand in for every matrix's, so that few binaries are compiled.
# With this many columns, indices keep their 32 bits.
_USUAL = dict.fromkeys(FEATURE_NAMES, 1.0) | {"rows": 1e5, "cols": 1e5, "nnz": 1e6, "row_mean": 10, "row_max": 64}
_LONGEST_MEAN, _LARGE = 1024, 4_000_000
_GIVEN = ("tasks", "row_starts", "columns", "order", "flag")


@cache
def _configured(
    spec: Spec, case: Case, gpu: Gpu, row_mean: int = 0, is_large: bool = False
) -> tuple[Configuration, dict[str, int]] | None:
    """Returns the kernel's default configuration and its format's settings, or None if the default is not legal.

    A `row_mean` fits the lanes to rows of that mean length, while allowing for a few that are far longer.
    """
    features = _USUAL | ({"row_mean": row_mean, "row_max": 1e6} if row_mean else {})
    space = Space(spec, case.dtype, case.variables(features | ({"nnz": _LARGE} if is_large else {}), gpu))
    # A large matrix has enough other work to hide the time of its long rows.
    given = {"long_row": 2048 if row_mean >= 64 else 256} if is_large else {}
    configuration = space.default({"block_size": BLOCK_SIZE} | given)
    return (configuration, space.settings(configuration)) if space.is_legal(configuration) else None


def _general(case: Case) -> Spec:
    return max(specs_for(case.op, case.dtype), key=lambda each: each.generality)


@lru_cache(maxsize=64)
def _bound_to_rows(device: Device, spec: Spec, case: Case, rows: int, *configuration: tuple[str, Any]) -> Bound:
    """Binds a kernel that knows of a matrix only how many rows it has, as a solver's sweeps do."""
    space, stored = Space(spec, case.dtype, case.variables(_USUAL, device.gpu)), Stored({}, {"rows": rows})
    slots = OPERATIONS[case.op].coded_slots(case)
    program = sparse_program(device, space, dict(configuration), stored, {"rows": np.int32(rows)}, slots, {})
    return Bound(device, program, is_lazy=True)


def bind_general(
    device_matrix: DeviceMatrix, case: Case, formats: Known, narrows: bool
) -> tuple[Candidate, Bound] | None:
    """Binds the general kernel, or returns None if it cannot take this case. Call it inside `device.setup`.

    With `narrows`, the values are stored in the fewest bytes that hold them.
    """
    spec, matrix = _general(case), device_matrix.matrix
    name = spec.file.format.name
    row_mean = min(max(1, matrix.nnz // matrix.shape[0]), _LONGEST_MEAN)
    rows = () if "tasks" in FORMATS[name].buffers else (row_mean, matrix.nnz >= _LARGE)  # tasks balance any rows
    if name not in QUICK_FORMATS or not (found := _configured(spec, case, device_matrix.device.gpu, *rows)):
        return None
    configuration, settings = found
    candidate = Candidate(spec.name, dict(configuration))
    if spec.is_shipped and tuple(spec.file.arguments) == ("rows",):
        return candidate, _bound_to_rows(device_matrix.device, spec, case, matrix.shape[0], *configuration.items())
    row_starts = device_matrix.array("row_starts", "")  # held, or it would be uploaded twice
    stored = QUICK_FORMATS[name](device_matrix, formats, **settings)
    try:
        problem = Problem.of_matrix(device_matrix, _USUAL, case)
        problem = problem.narrowed(has_features=False) if narrows else problem
        program = problem.kernel_program(spec, configuration, stored)
    except Unsuitable:
        return None
    del row_starts
    return candidate, Bound(device_matrix.device, program, not program.buffers)


@lru_cache(maxsize=512)
def shared_launch(device: Device, case: Case, tasks: int, may_leave: bool) -> Launch | None:
    """Returns one launch for all matrices without values or hubs that have `tasks` tasks, which fill whole blocks.

    After the stream it takes the addresses of the tasks, the row starts, the columns, the order and a flag, and then
    the slots. With `may_leave`, the kernel does nothing if that flag is set.
    """
    spec = _general(case)
    if "tasks" not in spec.file.arguments or not (found := _configured(spec, case, device.gpu)):
        return None
    space, configuration = Space(spec, case.dtype, case.variables(_USUAL, device.gpu, permuted=True)), found[0]
    sizes = {"task_count": tasks, "task_blocks": tasks * configuration["lanes"] // BLOCK_SIZE, "hub_blocks": 0}
    if not (geometry := space.geometry(configuration, sizes)).fits(device.gpu):
        return None
    numbers, source = case.sizes | sizes, space.source(configuration)
    leading = [np.int32(numbers[name]) for name in spec.file.arguments if name in numbers]
    names = spec.file.arguments[len(leading) :]
    if may_leave:
        source, names = leaving_source(source, len(leading)), ["flag", *names]
        leading, geometry = [*leading, np.int32(geometry.grid[0])], leaving_geometry(geometry, device.gpu)
    pick = itemgetter(*(_GIVEN.index(name) if name in _GIVEN else len(_GIVEN) for name in names))
    codes = "Q" * len(names) + OPERATIONS[case.op].slot_codes(case)
    launch = launcher(device, device.compile(source, spec.name), geometry, leading, codes)
    return lambda stream, *values: launch(stream, *pick((*values[: len(_GIVEN)], 0)), *values[len(_GIVEN) :])
