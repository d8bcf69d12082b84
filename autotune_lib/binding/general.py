"""Binds an operation's most general kernel to the CSR arrays as they are, with no survey or estimate."""

from collections.abc import Hashable
from functools import cache

from autotune_lib.binding.bound import Bound
from autotune_lib.binding.candidate import Candidate
from autotune_lib.binding.problem import Problem
from autotune_lib.binding.quick_formats import BLOCK_SIZE, QUICK_FORMATS
from autotune_lib.binding.resident import Resident
from autotune_lib.gpu.driver import Gpu
from autotune_lib.matrix.features import FEATURE_NAMES
from autotune_lib.matrix.formats import FORMATS
from autotune_lib.matrix.formats.stored import Stored, Unsuitable
from autotune_lib.ops.case import Case
from autotune_lib.specs.registry import specs_for
from autotune_lib.specs.space import Configuration, Space
from autotune_lib.specs.spec import Spec

# Those of a sampled graph, so that few binaries serve every matrix. With so many columns, indices keep their 32 bits.
_USUAL = dict.fromkeys(FEATURE_NAMES, 1.0) | {"rows": 1e5, "cols": 1e5, "nnz": 1e6, "row_mean": 10, "row_max": 64}
_LONGEST_MEAN = 1024


@cache
def _configured(spec: Spec, case: Case, gpu: Gpu, row_mean: int) -> tuple[Configuration, dict[str, int]] | None:
    """With its format's settings. A `row_mean` fits the lanes to the rows, of which a few may be far longer."""
    features = _USUAL | ({"row_mean": row_mean, "row_max": 1e6} if row_mean else {})
    space = Space(spec, case.dtype, case.facts(features, gpu))
    configuration = space.default({"block_size": BLOCK_SIZE})
    return (configuration, space.settings(configuration)) if space.is_legal(configuration) else None


def bind_general(resident: Resident, case: Case, formats: dict[Hashable, Stored]) -> tuple[Candidate, Bound] | None:
    """None if the kernel cannot do that. `formats` has those made so far. Call it inside `device.setup`."""
    spec, matrix = max(specs_for(case.op, case.dtype), key=lambda each: each.generality), resident.matrix
    name = spec.file.format.name
    is_balanced = "tasks" in FORMATS[name].buffers
    row_mean = 0 if is_balanced else min(max(1, matrix.nnz // matrix.shape[0]), _LONGEST_MEAN)
    if name not in QUICK_FORMATS or not (found := _configured(spec, case, resident.device.gpu, row_mean)):
        return None
    configuration, settings = found
    row_starts = resident.array("row_starts", "")  # held, or it would be uploaded twice
    if (stored := formats.get(key := (name, *settings.items()))) is None:
        stored = QUICK_FORMATS[name](resident, **settings)
        resident.device.wait_for(resident.device.stream)  # another thread may use it at once
        formats[key] = stored
    try:
        program = Problem.of_matrix(resident, _USUAL, case).kernel_program(spec, configuration, stored)
    except Unsuitable:
        return None
    del row_starts
    return Candidate(spec.name, dict(configuration)), Bound(resident.device, program)
