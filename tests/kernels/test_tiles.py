"""What is particular to the tensor-core kernels."""

import dataclasses

import numpy as np
import pytest

from autotune_lib.matrix.formats.stored import Unsuitable
from autotune_lib.ops.sparse import Request
from autotune_lib.programs.candidate import Candidate
from autotune_lib.specs.registry import catalogue
from autotune_lib.specs.table import worth_trying
from autotune_lib.tuning.finals import entrant
from tests.kernels.configurations import problem_of
from tests.kernels.dense_runner import Runner, default_of, row_by_row
from tests.matrices import shuffled_blocks, with_row_lengths

pytestmark = pytest.mark.usefixtures("no_reuse_needed")
MIXED = with_row_lengths([40, 3, 0, 55, 20] * 7, 60, distinct=True)  # has dense tiles and a remainder
OPS = pytest.mark.parametrize("op", ["spmm", "sddmm"])


@OPS
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_a_nan_or_infinity_reaches_only_what_depends_on_it(device, op, dtype):
    runner = Runner(device, op, f"{op}_tiles", MIXED, Request(dtype, 40, values=True))
    inputs = runner.random_inputs(0)
    inputs[0][3, 0, 5], inputs[0][17, 0, 39], inputs[0][0, 0, 0], inputs[1][9] = np.inf, np.nan, -np.inf, np.inf
    with np.errstate(invalid="ignore"):
        expected, _ = row_by_row(op, MIXED, None, "sum", inputs, 1)
    assert 0.5 < np.isfinite(expected).mean() < 1 and np.isinf(expected).any()
    np.testing.assert_allclose(runner(*inputs), expected, rtol=0.01, atol=0.05)


@OPS
@pytest.mark.parametrize(("density", "low", "high"), [(0, 1, 1), (40, 0.3, 0.9), (110, 0, 0)])
def test_all_some_or_none_go_to_the_tensor_cores(device, op, density, low, high):
    with device.setup():
        problem = problem_of(device, MIXED, op, Request("float16", 32))
        spec, configuration = catalogue()[f"{op}_tiles"], default_of(problem, f"{op}_tiles").parameters
        sizes = problem.store(spec, problem.space(spec).settings(configuration | {"density": density})).sizes
    assert low <= sizes["dense_entries"] / MIXED.nnz <= high
    Runner(device, op, spec.name, MIXED, Request("float16", 32), configuration | {"density": density}).check()


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_attentions_weights_keep_the_precision_of_a_sum(device, dtype):
    with device.setup():
        problem = problem_of(device, shuffled_blocks(4), "attention", Request(dtype, 32))
        names = {"sddmm": "sddmm_tiles", "softmax": "softmax_rows", "spmm": "spmm_tiles"}
        stages = {key: default_of(stage, names[key]) for key, stage in problem.steps.items()}
        pipeline = Candidate.composite("attention_pipeline", stages)
        assert entrant(problem, problem.sample(), pipeline, problem.bind(pipeline)).is_right


@OPS
@pytest.mark.parametrize(
    ("dtype", "allow_tf32", "architecture", "is_tried"),
    [
        ("float16", False, 8, True),
        ("float32", True, 9, True),
        ("float32", False, 9, False),
        ("float16", False, 7, False),
    ],
)
def test_they_need_ampere_and_for_float32_leave(emulated, op, dtype, allow_tf32, architecture, is_tried):
    emulated.gpu = dataclasses.replace(emulated.gpu, architecture=architecture)
    problem = problem_of(emulated, MIXED, op, Request(dtype, 64, allow_tf32=allow_tf32))
    assert bool(len(worth_trying(problem.space(catalogue()[f"{op}_tiles"])))) == is_tried
    if not is_tried:
        with pytest.raises(Unsuitable):
            problem.bind(default_of(problem, f"{op}_tiles"))
