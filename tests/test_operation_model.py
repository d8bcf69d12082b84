"""An operation is one declaration. These two use the parts of it that the shipped ones leave out."""

import numpy as np
import pytest

from autotune_lib.api.sparse_matrix import wrap
from autotune_lib.matrix.construct import transposed
from autotune_lib.ops import OPERATIONS
from autotune_lib.ops.case import Case
from autotune_lib.ops.operation import Composite, Operand, Step
from autotune_lib.ops.sparse import Request, SparseOperation
from autotune_lib.programs.candidate import Candidate
from autotune_lib.runtime.planning import plan_for
from autotune_lib.selection.options import Options
from autotune_lib.tuning import finals
from tests.kernels.configurations import problem_of
from tests.kernels.dense_runner import default_of
from tests.matrices import signed, with_row_lengths

MATRIX = with_row_lengths([3, 0, 9, 5] * 5, 30)
SOURCE = """
extern "C" __global__ void tally(int rows, const int* row_starts, const value_t* step, value_t* totals, int* lengths,
                                 value_t* factors) {
    const int row = blockIdx.x * block_size + threadIdx.x;
    if (row >= rows) return;
    lengths[row] = row_starts[row + 1] - row_starts[row];
    totals[row] += *step * lengths[row];
    factors[row] = *step;
}"""
SPEC = """
version: 1
name: tally
operation: tally
source: tally.cu
dtypes: [float64]
parameters: {block_size: {values: [32], default: 32}}
format: {name: csr}
arguments: [rows, row_starts]
launch: {threads: block_size, blocks: ceil(rows / block_size)}
untuned: {rank: 1}
"""


class Plain(SparseOperation):
    def request(self, matrix, dtype, shapes, kind):
        return Request(dtype)

    def case(self, matrix, request):
        return Case.of(self.name, request.dtype, 1)

    def rounding(self, matrix, case, operand, expected):
        return 1e-12


class Tally(Plain):
    """A number on the device, an updated operand, and outputs of two dtypes."""

    name = "tally"
    operands = (
        Operand("step", ("1",)),
        Operand("totals", ("rows",), role="updated"),
        Operand("lengths", ("rows",), "int32", "output"),
        Operand("factors", ("rows",), role="output"),
    )

    def arguments(self, step, totals):
        return (step, totals, None, None), ()

    def compute(self, matrix, case, dtype, step, totals):
        lengths = matrix.row_lengths()
        return totals + step * lengths, lengths, step + 0 * lengths


class Gram(Plain):
    """The transpose's product with the matrix's own."""

    name = "gram"
    operands = (Operand("x", ("cols",)), Operand("out", ("cols",), role="output"))

    def compute(self, matrix, case, dtype, x):
        dense = matrix.xp.asarray(wrap(MATRIX).to_scipy().toarray())
        return [dense.T @ (dense @ x)]

    def composite(self, subject, case, is_vendors=False):
        product = Case("spmv", case.dtype, "weighted")
        steps = {
            "forth": Step(product, product, {"x": "x", "out": "image"}),
            "back": Step(product, product, {"x": "image", "out": "out"}, transposed),
        }
        return Composite(steps, {"image": (subject.shape[:1], case.dtype)})


@pytest.fixture
def tally(tmp_path, monkeypatch, replace_specs):
    (tmp_path / "tally.cu").write_text(SOURCE)
    (tmp_path / "tally.yaml").write_text(SPEC)
    replace_specs(tmp_path)
    monkeypatch.setitem(OPERATIONS, "tally", Tally())


def mistake(problem, candidate):
    return finals.entrant(problem, problem.sample(), candidate, problem.bind(candidate)).mistake


def test_several_results_come_from_one_call(tally, array):
    step, totals, lengths = array([0.5]), array(start := signed(20)), MATRIX.row_lengths()
    plan = plan_for(wrap(MATRIX)._state, "tally", (step, totals), "sum", Options())
    for calls in range(1, 4):
        results = plan(step, totals)
        found = [each if isinstance(each, np.ndarray) else each.get() for each in results]
        assert results[0] is totals and [each.dtype.name for each in found] == ["float64", "int32", "float64"]
        np.testing.assert_allclose(found, [start + calls * lengths / 2, lengths, [0.5] * 20])


def test_tuning_checks_each_of_them(tally, device, tmp_path):
    (tmp_path / "tally.cu").write_text(SOURCE.replace("factors[row] = *step;", "factors[row] = row == 7 ? 9 : *step;"))
    with device.setup():
        problem = problem_of(device, MATRIX, "tally", Request("float64"))
        assert mistake(problem, default_of(problem, "tally")).startswith("factors[7] is 9, where")


@pytest.mark.parametrize("back", ["spmv_csr_rows", "cusparse_csr_alg1"])
def test_a_composite_s_step_may_take_the_transpose(device, monkeypatch, back):
    monkeypatch.setitem(OPERATIONS, "gram", Gram())
    with device.setup():
        problem = problem_of(device, MATRIX, "gram", Request("float64"))
        assert problem.steps["back"].features["rows"] == 30
        kernels = {"forth": "spmv_csr_rows", "back": back}
        steps = {name: default_of(problem.steps[name], kernel) for name, kernel in kernels.items()}
        candidate = Candidate.composite("gram_pipeline", steps)
        assert problem.accepts(candidate) and mistake(problem, candidate) is None
