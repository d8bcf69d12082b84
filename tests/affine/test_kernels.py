"""The affine kernels against their references, on sizes that leave partial tiles."""

from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest

import autotune_lib as at
from autotune_lib.programs.candidate import Candidate
from autotune_lib.programs.problem import Problem
from autotune_lib.specs.array_spec import load_array_spec, shipped
from autotune_lib.specs.table import legal, worth_trying
from autotune_lib.tuning.finals import entrant
from autotune_lib.tuning.in_place import repeatable
from tests.emulation.device import GPU
from tests.kernels.test_nvrtc import check

# Sides that allow 16-byte loads, sides that do not, and for products whole tiles.
SIZES = {
    "gemm": [(70, 132, 44), (131, 37, 35), (256, 256, 64)],
    "mvt": [(150, 1100), (530, 67)],
    "jacobi_2d": [(70, 1060), (19, 135)],
    "fdtd_2d": [(70, 1060), (19, 135)],
    "heat_3d": [(35, 11, 68), (5, 34, 37)],
    "conv_2d": [(70, 1060, 5, 5), (29, 135, 11, 10), (12, 136, 2, 3)],
    "mttkrp": [(40, 9, 36, 68), (70, 35, 19, 5), (256, 3, 32, 128)],
}


@cache
def spec_of(name):
    return load_array_spec(shipped()[name])


def problem_of(device, name, dtype, sides):
    return Problem.of_arrays(device, spec_of(name), dtype, dict(zip(spec_of(name).file.sizes, sides, strict=True)))


@cache
def covering(name):
    """(dtype, sides, configuration) triples that between them use every value of every parameter."""
    chosen, unused = [], {(n, value) for n, each in spec_of(name).file.parameters.items() for value in each.values}
    while unused or len(chosen) < 2 * len(SIZES[name]):
        dtype, sides = (
            ("float32", "float64")[len(chosen) // len(SIZES[name]) % 2],
            SIZES[name][len(chosen) % len(SIZES[name])],
        )
        options = legal(problem_of(SimpleNamespace(gpu=GPU), name, dtype, sides).space(spec_of(name))).configurations()
        start = len(chosen) * 7919 % len(options)
        configuration = max(options[start:] + options[:start], key=lambda c: len(unused & c.items()))
        unused -= configuration.items()
        chosen.append((dtype, sides, configuration))
    return chosen


def assert_right(problem, configuration):
    with problem.device.setup():
        sample, candidate = problem.sample(), Candidate(problem.case.op, configuration)
        bound = problem.bind(candidate)
        for _ in range(2):  # the second launch finds the workspace as the first left it
            assert entrant(problem, sample, candidate, bound).is_right, (problem.dtype, problem.features, configuration)


@pytest.mark.parametrize("name", shipped())
def test_configurations(device, name):
    for dtype, sides, configuration in covering(name):
        problem = problem_of(device, name, dtype, sides)
        if problem.space(spec_of(name)).geometry(configuration, {}).shared_bytes <= device.gpu.max_shared_bytes:
            assert_right(problem, configuration)


@pytest.mark.parametrize("name", shipped())
def test_the_smallest_problem(device, name):
    problem = problem_of(device, name, "float32", [1] * len(SIZES[name][0]))
    assert_right(problem, problem.space(problem.specs[0]).default())


@pytest.mark.parametrize("name", shipped())
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_default_is_legal_for_any_size(name, dtype):
    for sides in np.random.default_rng(0).choice([1, 3, 31, 64, 100, 1000, 4096], (60, len(SIZES[name][0]))).tolist():
        space = problem_of(SimpleNamespace(gpu=GPU), name, dtype, sides).space(spec_of(name))
        assert space.is_legal(space.default()) and worth_trying(space)[0] == space.default(), sides


@pytest.mark.parametrize(("architecture", "place"), [("sm_80", 0), ("sm_90", -1)])
@pytest.mark.parametrize("name", shipped())
def test_compiles(name, architecture, place):
    dtype, sides, configuration = covering(name)[place]
    space = problem_of(SimpleNamespace(gpu=GPU), name, dtype, sides).space(spec_of(name))
    check(space.source(configuration), name, architecture)


GRID = np.arange(12.0).reshape(3, 4) ** 2
CUBE = np.arange(27.0).reshape(3, 3, 3) ** 2


def changed(array, index, value):
    copy = array.copy()
    copy[index] = value
    return copy


@pytest.mark.parametrize(
    ("name", "inputs", "expected"),
    [
        ("gemm", ([[1, 2]], [[3, 4], [5, 6]]), [[[13, 16]]]),
        ("gemm", (np.ones((2, 0)), np.ones((0, 3))), [np.zeros((2, 3))]),
        ("2mm", ([[1, 2]], [[3, 4], [5, 6]], [[1], [-1]]), [[[-3]]]),
        ("mvt", ([[1, 2, 3], [4, 5, 6]], [1, 0, -1], [1, 2]), [[-2, -2], [9, 12, 15]]),
        ("jacobi-2d", (GRID,), [changed(GRID, (1, slice(1, 3)), [31.8, 42.8])]),
        ("heat-3d", (CUBE,), [changed(CUBE, (1, 1, 1), 169 + (162 + 18 + 2) / 8)]),
        ("conv-2d", (GRID, [[1, 0, 0], [0, 0, -1]]), [[[-36, -48], [-84, -96]]]),
        ("mttkrp", ([[[1, 2], [3, 4]]], [[1], [10]], [[1], [100]]), [[[4231]]]),
        (
            "fdtd-2d",
            (np.zeros((2, 2)), np.zeros((2, 2)), [[2, 4], [8, 16]]),
            [[[0, -1], [0, -4]], [[0, 0], [-3, -6]], [[4.8, 4], [8, 16]]],
        ),
    ],
)
def test_results_worked_out_from_the_definitions(array, name, inputs, expected):
    with at.options(deterministic=True):
        results = at.kernel(name)(*map(array, inputs))
    for result, values in zip(results if len(expected) > 1 else [results], expected, strict=True):
        np.testing.assert_allclose(result.get() if hasattr(result, "get") else result, values, rtol=1e-12)


@pytest.mark.parametrize("size", [1, 16, 37, 70_001])
def test_a_restore_copies_every_byte_and_no_more(device, size):
    values = np.random.default_rng(0).integers(1, 256, size + 32, "uint8")
    with device.setup():
        initial, array = device.xp.asarray(values), device.xp.zeros(size + 32, "uint8")
        sample = SimpleNamespace(changed=lambda: [(array[:size], initial[:size])])
        repeatable(SimpleNamespace(has_matrix=False, device=device), sample, launch=None).restore(device.stream)
        assert array.tolist() == values[:size].tolist() + [0] * 32
