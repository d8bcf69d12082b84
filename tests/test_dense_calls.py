"""at.spmm, at.sddmm, at.softmax and at.attention, on the host and on a device."""

import numpy as np
import pytest
import scipy.sparse

import autotune_lib as at
from autotune_lib.api.sparse_matrix import wrap
from tests.kernels.dense_runner import row_by_row, shuffled
from tests.matrices import SMALL, signed, with_row_lengths
from tests.test_calls import values

X = [[1, 2], [3, 4], [5, 6]]
AX = [[11, 14], [0, 0], [29, 36]]


@pytest.fixture
def A():
    return at.SparseMatrix(SMALL)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_results_have_the_operands_type(A, array, dtype):
    x, out = array(X, dtype), array([[np.nan] * 2] * 3, dtype)
    assert at.plan("spmm", A, x)(x, out=out) is out
    for y in (at.spmm(A, x), A @ x, out):
        assert (type(y), values(y).dtype, values(y).tolist()) == (type(x), dtype, AX)
    assert values(at.sddmm(A, x, x)).tolist() == [5, 17, 39, 61]
    assert values(at.softmax(A, array([1, 1, -np.inf, 0], dtype))).tolist() == [0.5, 0.5, 0, 1]
    assert values(at.plan("attention", A, x, x, x, scale=0)(x, x, x)).tolist() == [[3, 4], [0, 0], [4, 5]]


def test_bfloat16_from_torch(A):
    torch = pytest.importorskip("torch")
    x = torch.tensor(X, dtype=torch.bfloat16, device="cuda" if torch.cuda.is_available() else "cpu")
    y = A.with_values(torch.tensor([1, 2, 3, 4], dtype=torch.bfloat16)) @ x
    assert (y.dtype, y.tolist()) == (torch.bfloat16, AX)


def test_heads_order_and_a_rectangular_pattern(array):
    matrix = shuffled(with_row_lengths([3, 0, 40, 1, 7], 9))
    A, weights = wrap(matrix), signed(102).reshape(51, 2)
    q, k, v = (signed(n * 2 * d, d + n).reshape(n, 2, d) for n, d in ((5, 4), (9, 4), (9, 6)))

    def check(result, op, *inputs, reduce="sum"):
        np.testing.assert_allclose(
            values(result), row_by_row(op, matrix, matrix.values, reduce, inputs, 0.5)[0], atol=1e-13
        )

    for reduce in ("sum", "mean", "max", "min"):
        check(at.spmm(A, array(v), reduce=reduce), "spmm", v, None, reduce=reduce)
        check(at.spmm(A, array(v), array(weights), reduce), "spmm", v, weights, reduce=reduce)
    check(at.spmm(A, array(v), array(weights[:, 0])), "spmm", v, weights[:, :1])
    check(at.sddmm(A, array(q), array(k)), "sddmm", q, k)
    check(at.softmax(A, array(weights)), "softmax", weights)
    check(at.attention(A, array(q), array(k), array(v), bias=array(weights)), "attention", q, k, v, weights)


def test_the_transpose_keeps_the_callers_order(array):
    A = at.SparseMatrix.from_edges([2, 0, 2, 0], [2, 0, 1, 2])
    assert values(at.spmm(A, array(X), array([4, 1, 3, 2]))).tolist() == AX
    assert values(at.sddmm(A.T, array(X), array([[1, 1]] * 3))).tolist() == [11, 3, 7, 11]


VIEWS = {
    "a range of columns": np.s_[:3, 4:8],
    "misaligned": np.s_[:3, 1:5],
    "every second column": np.s_[:3, :8:2],
    "every second row": np.s_[::2, :4],
    "reversed": np.s_[2::-1, :4],
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_views_give_the_bits_of_a_plain_array(A, array, view):
    wide = signed(60).reshape(5, 12).astype("float32")
    plain, strided, target = array(wide[view], "float32"), array(wide, "float32")[view], array(wide, "float32")
    plan = at.plan("attention", A, plain, plain, plain)
    wide[view] = values(plan(plain, plain, plain))
    plan(strided, plain, strided, out=target[view])
    np.testing.assert_array_equal(values(target), wide)


def test_column_major_and_strided_entries(A, array):
    x = array(np.asfortranarray(X))
    assert values(at.spmm(A, x, array([9, 1, 9, 2, 9, 3, 9, 4])[1::2])).tolist() == AX
    assert values(at.sddmm(A, x, x, out=array([0] * 8)[::2])).tolist() == [5, 17, 39, 61]


def test_out_may_lie_beside_its_input(A, array):
    both = array(np.hstack([X, np.zeros((3, 2))]))
    at.spmm(A, both[:, :2], out=both[:, 2:])
    assert values(both).tolist() == np.hstack([X, AX]).tolist()


@pytest.mark.parametrize("shape", [(3, 3), (0, 3), (3, 0)])
def test_empty_matrices(array, shape):
    A, (q, k) = at.SparseMatrix(scipy.sparse.csr_array(shape)), (array(np.ones((n, 2))) for n in shape)
    assert values(A @ k).tolist() == values(at.attention(A, q, k, k)).tolist() == [[0, 0]] * shape[0]
    assert values(at.softmax(A, at.sddmm(A, q, k))).shape == (0,)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda A, v, x: at.spmm(A, v(X[:2])), ValueError, r"X has shape \(2, 2\).*3 columns"),
        (lambda A, v, x: at.spmm(A, v([1, 2, 3])), ValueError, r"must be \(3, width\)"),
        (lambda A, v, x: at.spmm(A, v([[]] * 3)), ValueError, "from 1 to"),
        (lambda A, v, x: at.spmm(A, v(X, "int64")), TypeError, "X has dtype int64"),
        (lambda A, v, x: at.spmm(A, x, reduce="prod"), ValueError, "choose from sum, mean, max"),
        (lambda A, v, x: at.spmm(A, x, v([1, 2, 3])), ValueError, r"values has shape \(3,\).*\(4,\)"),
        (lambda A, v, x: at.spmm(A, x, v([1, 2, 3, 4], "float32")), TypeError, "values has dtype float32"),
        (lambda A, v, x: at.spmm(A, x, [1, 2, 3, 4]), TypeError, "values is a list"),
        (lambda A, v, x: at.spmm(A, x, out=x), ValueError, "out overlaps X"),
        (lambda A, v, x: at.spmm(A, (w := v(np.ones((3, 3))))[:, :2], out=w[:, 1:]), ValueError, "out overlaps X"),
        (lambda A, v, x: at.spmm(A, x, out=v(np.ones((3, 3)))), ValueError, "out has shape"),
        (lambda A, v, x: at.plan("spmm", A, x)(x, v([1, 2, 3, 4])), ValueError, "made without values"),
        (lambda A, v, x: at.plan("spmm", A, x)(v(np.ones((3, 3)))), ValueError, r"must be \(3, 2\)"),
        (lambda A, v, x: at.sddmm(A, x, v(np.ones((3, 3)))), ValueError, "same heads and width"),
        (lambda A, v, x: at.sddmm(A, x, v(X, "float32")), TypeError, "K has dtype float32"),
        (lambda A, v, x: at.softmax(A, v([1, 2, 3])), ValueError, "s has shape"),
        (lambda A, v, x: at.softmax(A, s := v([1, 2, 3, 4]), out=s), ValueError, "out overlaps s"),
        (lambda A, v, x: at.attention(A, x, x, v(np.ones((3, 2, 2)))), ValueError, "same heads"),
        (lambda A, v, x: at.attention(A, x, x, x, bias=v(np.ones((4, 2)))), ValueError, "bias has shape"),
        (lambda A, v, x: at.attention(A, x, x, x, scale="1"), TypeError, "scale is a str"),
    ],
)
def test_bad_operands_are_named_and_do_no_harm(A, array, call, error, message):
    x = array(X)
    with pytest.raises(error, match=message):
        call(A, array, x)
    assert values(A @ x).tolist() == AX


def test_operands_must_share_a_device(A, put):
    with pytest.raises(TypeError, match="K must be a"):
        at.sddmm(A, put(X), np.ones((3, 2)))


def test_broadcast_operands(A):
    with pytest.raises(ValueError, match="16,777,216 features"):
        A @ np.broadcast_to(1.0, (3, 2**24 + 1))
    with pytest.raises(ValueError, match="out is broadcast"):
        at.spmm(A, np.ones((3, 2)), out=np.lib.stride_tricks.as_strided(np.ones(2), (3, 2), (0, 8)))
