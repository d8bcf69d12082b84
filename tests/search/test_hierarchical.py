import itertools
import math
import statistics

import numpy as np
import pytest

from autotune_lib.search.hierarchical import HierarchicalSearch
from autotune_lib.search.recorded import Recorded
from autotune_lib.search.strategies import evaluations, hierarchical
from autotune_lib.search.tree import Family, Tree, guess_family
from autotune_lib.specs import table
from autotune_lib.specs.registry import catalogue
from tests.kernels.configurations import space_of

GRID = [{"switch": s, "a": 2**a, "b": b} for s in (0, 1) for a in range(9) for b in range(9)]
TREE = Tree([guess_family(name, GRID) for name in ("slow", "fast", "middling")])


def time_of(name, c):
    bowl = 1 + 0.06 * ((math.log2(c["a"]) - 6) ** 2 + (c["b"] - 2) ** 2)
    return {"slow": 9, "fast": 1, "middling": 2}[name] * bowl * (1.3 if c["switch"] else 1)


RECORDED = Recorded(TREE, list(itertools.starmap(time_of, TREE.points)))


def family_model(family):
    return np.full(len(family.configurations), time_of(family.name, GRID[0]))


def walk(search, times):
    while (point := search.ask()) is not None:
        search.tell(point, times[point])
    return list(search.times)


def test_each_point_is_asked_once_and_pruned_ones_last():
    visited = walk(HierarchicalSearch(TREE, family_model), RECORDED.times)
    assert sorted(visited) == list(range(len(TREE)))
    assert {TREE.points[point][0] for point in visited[-len(GRID) :]} == {"slow"}


def test_failures_do_not_stop_it():
    tree = Tree([Family("one", [{}]), guess_family("many", GRID[:9])])
    assert len(walk(HierarchicalSearch(tree), [math.inf] * 9 + [1.0])) == 10


def test_it_needs_far_fewer_trials_than_chance_and_a_model_saves_more():
    plain, guided = (
        statistics.median(evaluations(RECORDED, hierarchical(RECORDED, m), 9)) for m in (None, family_model)
    )
    assert guided < plain < len(TREE) / 2 / 5


def test_switches_are_told_from_numbers():
    assert guess_family("", [{"on": 0, "size": 1, "order": "x"}, {"on": 1, "size": 2, "order": 3}]).nominal == [
        "on",
        "order",
    ]


@pytest.mark.parametrize("name", catalogue())
def test_a_table_holds_the_legal_configurations(name):
    space = space_of(catalogue()[name], "float32", True)
    parameters = space.spec.file.parameters
    every = (dict(zip(parameters, v, strict=True)) for v in itertools.product(*(p.values for p in parameters.values())))
    assert table.legal(space).configurations() == list(filter(space.is_legal, every))


def test_values_that_act_alike_collapse():
    def long_rows(row_max):
        legal = table.legal(space_of(catalogue()["spmv_csr_rows"], "float32", True, row_max=row_max))
        return [{each["long_row"] for each in found.configurations()} for found in (legal, legal.collapsed())]

    (every, short), (_, long) = long_rows(3), long_rows(10**6)
    assert len(short) == 1 < len(every) and long == every
