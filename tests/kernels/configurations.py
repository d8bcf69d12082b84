"""A few configurations of each kernel that between them use every value of every parameter."""

from functools import cache

from autotune_lib.matrix.features import FEATURE_NAMES
from autotune_lib.ops.operation import Case
from autotune_lib.specs.space import Space
from autotune_lib.specs.spec import catalogue
from tests.emulation.device import GPU

_PRECISIONS = [("float64", True), ("float32", True), ("float32", False), ("float64", False)]


def space_of(spec, dtype, weighted, **features):
    case = Case(spec.file.operation, dtype, "weighted" if weighted else "unweighted")
    return Space(spec, dtype, case.facts(dict.fromkeys(FEATURE_NAMES, 100) | features, GPU))


@cache
def covering(name):
    """(dtype, weighted, configuration) triples, picked greedily."""
    spec, chosen = catalogue()[name], []
    legal = {dtype: space_of(spec, dtype, True).legal() for dtype in spec.file.dtypes}
    unused = {pair for configurations in legal.values() for c in configurations for pair in c.items()}
    while unused or len(chosen) < 6:
        dtype, weighted = _PRECISIONS[len(chosen) % len(_PRECISIONS)]
        start = len(chosen) * 7919 % len(legal[dtype])
        configuration = max(legal[dtype][start:] + legal[dtype][:start], key=lambda c: len(unused & c.items()))
        unused -= configuration.items()
        chosen.append((dtype, weighted, configuration))
    return chosen
