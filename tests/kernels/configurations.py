"""A few configurations of each kernel that between them use every value of every parameter."""

from functools import cache

from autotune_lib.matrix.dtypes import BYTES
from autotune_lib.matrix.features import FEATURE_NAMES, features_of
from autotune_lib.ops import OPERATIONS
from autotune_lib.ops.case import Case
from autotune_lib.ops.solvers import SOLVERS
from autotune_lib.programs.device_matrix import DeviceMatrix
from autotune_lib.programs.problem import Problem
from autotune_lib.specs import table
from autotune_lib.specs.registry import catalogue
from autotune_lib.specs.space import Space
from tests.emulation.device import GPU

# tests/kernels/test_fused.py has the kernels that take only heads of some widths, or give several results.
FUSED = [name for name in catalogue() if name.startswith(("attend", "attention_heads", "extremes", "gine"))]
STRUCTURED = ["spmv_blocks", "spmv_half_dia"]  # tests/kernels/test_symmetric.py has the matrices that these need
BASIC = [name for name in catalogue() if name not in (*FUSED, *STRUCTURED, *SOLVERS)]
_PRECISIONS = [("float64", True), ("float32", True), ("float32", False), ("float64", False)]
_HALVES = [("float16", True), ("bfloat16", False)]


def problem_of(device, matrix, op, request):
    moved = matrix.moved(device.xp)
    return Problem.of_matrix(
        DeviceMatrix(device, moved), features_of(moved), OPERATIONS[op].case(moved, request)
    ).narrowed()


def space_of(spec, dtype, weighted, width=1, **features):
    case = Case(spec.file.operation, dtype, "weighted,tf32" if weighted else "unweighted,tf32", width)
    return Space(spec, dtype, case.variables(dict.fromkeys(FEATURE_NAMES, 100) | features, GPU))


@cache
def covering(name):
    """(dtype, weighted, configuration) triples, picked greedily."""
    spec, chosen = catalogue()[name], []
    precisions = [pair for pair in _PRECISIONS + _HALVES if pair[0] in spec.file.dtypes]
    legal = {d: table.legal(space_of(spec, d, True, width=16 // BYTES[d])).configurations() for d in spec.file.dtypes}
    unused = {pair for configurations in legal.values() for c in configurations for pair in c.items()}
    while unused or len(chosen) < 6:
        dtype, weighted = precisions[len(chosen) % len(precisions)]
        start = len(chosen) * 7919 % len(legal[dtype])
        configuration = max(legal[dtype][start:] + legal[dtype][:start], key=lambda c: len(unused & c.items()))
        unused -= configuration.items()
        chosen.append((dtype, weighted, configuration))
    return chosen
