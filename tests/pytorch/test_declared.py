"""An operation that is declared while the program runs gets its torch operator and its gradient."""

import pytest

from autotune_lib.ops import OPERATIONS
from autotune_lib.ops.case import Case
from autotune_lib.ops.operation import Operand
from autotune_lib.ops.sparse import Adjoint, Pass, Request, SparseOperation
from tests.pytorch.cases import COLUMNS, ROWS, matrix, tensors, torch


class Squares(SparseOperation):
    """y[i] = the sum of (x[j] * gain)^2 over row i's entries."""

    name = "squares"
    operands = (
        Operand("x", ("cols", "width")),
        Operand("gain", ("width",)),
        Operand("y", ("rows", "width"), role="output"),
    )
    adjoints = (Adjoint("squares_slopes", is_transposed=True),)

    def request(self, matrix, dtype, shapes, kind):
        return Request(dtype, shapes[0][1])

    def case(self, matrix, request):
        return Case.of(self.name, request.dtype, request.width)

    def summed(self, matrix, terms):
        sums = matrix.xp.zeros((matrix.shape[0], terms.shape[1]))
        matrix.xp.add.at(sums, matrix.entry_rows(), terms[matrix.indices])
        return sums

    def compute(self, matrix, case, dtype, x, gain):
        return [self.summed(matrix, (x * gain) ** 2)]


class Slopes(Squares):
    name, adjoints = "squares_slopes", ()
    operands = (
        Operand("x", ("rows", "width")),
        Operand("gain", ("width",)),
        Operand("grad", ("cols", "width")),
        Operand("x_grad", ("rows", "width"), role="output"),
        Operand("gain_grad", ("rows", "width"), role="output"),
    )

    def compute(self, matrix, case, dtype, x, gain, grad):
        flows = 2 * x * gain * self.summed(matrix, grad)
        return flows * gain, flows * x


@pytest.fixture
def squares(monkeypatch):
    from autotune_lib.integrations.torch.declared import operator_of

    for each in (Squares(), Slopes()):
        monkeypatch.setitem(OPERATIONS, each.name, each)
    return operator_of("squares")


@pytest.mark.parametrize("is_compiled", [False, True])
def test_its_gradient_is_that_of_torch_s_own_operations(squares, is_compiled):
    from autotune_lib.integrations.torch.calls import matrix_of

    A, (x, gain, grad) = matrix(), tensors("cpu", [(5, 3), (3,), (4, 3)])

    def call(x, gain):
        return squares(matrix_of(A, x), x, gain)

    found = (torch.compile(call, backend="aot_eager", fullgraph=True) if is_compiled else call)(x, gain)
    expected = torch.zeros_like(grad).index_add(0, torch.tensor(ROWS), (x * gain)[COLUMNS] ** 2)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(each, (x, gain), grad) for each in (found, expected)))


def test_a_second_derivative_is_refused_by_name(squares):
    A, (x, gain) = matrix(), tensors("cpu", [(5, 3), (3,)])
    (slope,) = torch.autograd.grad(squares(A._ref(), x, gain).sum(), x, create_graph=True)
    with pytest.raises(NotImplementedError, match="squares_backward has no derivative"):
        slope.sum().backward()


def test_a_campaign_finds_the_same_launches():
    request = Request("float32", 8)
    assert Squares().backward(request) == [Pass("squares_slopes", request, is_transposed=True)]
