"""Parameters of any type, restrictions, and spaces with far more combinations than configurations."""

import itertools
import json
import math

import numpy as np
import pytest

from autotune_lib.specs import table
from autotune_lib.specs.array_spec import load_array_spec
from autotune_lib.specs.expressions import Columns, evaluate, evaluate_each
from autotune_lib.specs.parameter import Parameter
from autotune_lib.specs.space import Space


def write(project, parameters, restrictions=()):
    source = f"void k(float* y) {{ y[0] = 1; }}\n#define USED {' '.join(parameters)}"
    operands = {"y": {"shape": 1, "role": "output"}}
    return project.write(source, suffix="c", operands=operands, parameters=parameters, restrictions=list(restrictions))


def space_of(project):
    return Space(load_array_spec(project.spec), "float32", {})


@pytest.mark.parametrize(
    "text",
    [
        "a in [1, 4, b]",
        "a not in (2,) and b in {0, 3}",
        "a in range(b)",
        "a + 1 in range(2, 9, 3)",
        "a in range(7, b, -2)",
        "a & (a - 1) == 0",
        "(a | b) - (a ^ b) + (a << b) + (a >> 1)",
        "a ** b + abs(b - a)",
        "(a > 2) & (b < 3)",
        "(a > 2) + (not b) + (1 < a <= b or b == 4)",
        "(a or b) + (b and a and 5) + (not (a and b > 1))",
        "a > 3 and b or b < 2 and not a or b == 3",
        "min(a, b, 3) + max(a, 2) if b > 1 else 7 if a else 1 / (b + 1)",
    ],
)
def test_an_expression_means_what_it_does_in_python(text):
    pairs = list(itertools.product(range(9), range(5)))
    expected = [eval(text, {"a": a, "b": b}) for a, b in pairs]
    assert [evaluate(text, {"a": a, "b": b}) for a, b in pairs] == expected
    assert evaluate_each(text, dict(zip("ab", np.array(pairs, float).T, strict=True))).tolist() == expected
    for b in range(5):
        columns = Columns({"term": text}, {"a": np.arange(9.0), "b": np.float64(b)}, frozenset("b"))
        with np.errstate(all="ignore"):
            assert np.broadcast_to(columns.number("term"), 9).tolist() == expected[b::5]
            assert np.broadcast_to(columns.truth(text), 9).tolist() == list(map(bool, expected[b::5]))


@pytest.mark.parametrize(("number", "value"), [(-5, 1), (1, 1), (1.6, 2), (3, 2), (3.1, 4), (6, 4), (8, 8), (99, 8)])
def test_a_default_is_the_nearest_value_and_the_smaller_of_two(number, value):
    assert Parameter.model_validate([4, 1, 8, 2]).nearest(number) == value


@pytest.mark.parametrize(
    "text",
    [
        "range(3)",
        "[1, 2] + list(range(32, 97, 32))",
        "[16 * i for i in range(1, 9) if i % 3]",
        "('float', 'a b')",
        "[0.5, -2]",
    ],
)
def test_values_mean_what_they_do_in_python(text):
    assert Parameter.model_validate(text).values == list(eval(text))


@pytest.mark.parametrize(
    ("parameter", "restriction", "message"),
    [
        (["int\n#include <x>"], "1", "one line with no comment"),
        (["int /*"], "1", "one line with no comment"),
        ([float("nan")], "1", "not finite"),
        ([1, True], "1", "listed twice"),
        ({"values": ["a", "b"], "default": "c"}, "1", "the default, c, is not among"),
        ("float", "1", "is not a list"),
        (["a", "b"], "p * 2 > 1", "p holds text"),
        (["a", "b"], "p < 'b'", "p holds text"),
    ],
)
def test_mistakes(project, parameter, restriction, message):
    with pytest.raises(ValueError, match=message):
        space_of(write(project, {"p": parameter}, [restriction]))


def test_only_listed_values_are_accepted(project):
    space = space_of(write(project, {"kind": ["float", "1e-3"], "flag": [True, False], "count": [1, 2]}))
    assert space.is_legal(legal := {"kind": 0.001, "flag": True, "count": 1})
    for change in ({"kind": "float; evil()"}, {"flag": 1}, {"count": True}, {"count": 1.0}, {"kind": ["float"]}):
        assert not space.is_legal(legal | change)


def test_pruning_as_it_goes_finds_the_same_configurations(project, monkeypatch):
    parameters = {"a": "range(7)", "b": [0.5, 2], "c": ["x", "y", "z"], "d": {"values": "range(5)", "when": "a > 2"}}
    space = space_of(write(project, parameters, ["a * b < 9", "c != 'y' or a in (1, 3)", "a + d != 5"]))
    values = (each.values for each in space.spec.file.parameters.values())
    expected = [c for each in itertools.product(*values) if space.is_legal(c := dict(zip("abcd", each, strict=True)))]
    for at_once in (2**20, 16, 7):
        monkeypatch.setattr(table, "_AT_ONCE", at_once)
        assert json.dumps(table.legal(space).configurations()) == json.dumps(expected)


CHAIN = {f"p{n}": "range(10)" for n in range(12)}, [f"0 <= p{n + 1} - p{n} <= 1" for n in range(11)]


def test_the_limit_counts_what_the_restrictions_leave(project):
    assert len(table.legal(space_of(write(project, *CHAIN)))) == sum(
        math.comb(11, steps) * (10 - steps) for steps in range(10)
    )
    assert "over the limit of 500,000 configurations" in write(project, CHAIN[0]).tune(fails=True)
    with pytest.raises(ValueError, match="list the parameters that they name first"):
        table.legal(space_of(write(project, CHAIN[0], ["p0 + p11 < 0"])))


@pytest.mark.parametrize("strategy", ["hierarchical", "genetic_algorithm", "bayes_opt"])
def test_a_space_of_a_trillion_combinations_is_searched(project, strategy):
    write(project, *CHAIN).tune("--strategy", strategy, "--max-evaluations", 4)
    assert len(project.trials()) == 4


def test_parameters_of_every_type_are_exported(project, autotune, tmp_path):
    write(project, {"kind": ["unsigned int"], "flag": [True], "scale": [0.25, 0.5]}, ["scale < 0.5"]).tune()
    autotune("db", "export", "results/local/tuned.sqlite", "--format", "header", "-o", "tuned.h")
    assert (
        """"unsigned int", 1, 0.25, "-Dvalue_t=float -Dkernel_tuner=1 '-Dkind=unsigned int' -Dflag=true"""
        in (tmp_path / "tuned.h").read_text()
    )
    autotune("caches", "--output", "caches")
    assert "median_evaluations" in autotune("replay", next(tmp_path.glob("caches/**/*.json")), "--json")


def test_parameters_that_are_named_like_measurements_are_exported(project, autotune):
    write(project, {"energy": [7], "times": [3]}).tune()
    with open(autotune("caches").strip()) as file:
        (entry,) = json.load(file)["cache"].values()
    assert (entry["_energy"], entry["_times"]) == (7, 3) and "energy" not in entry
