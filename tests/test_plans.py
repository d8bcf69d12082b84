"""A plan checks a call as closely once it knows the operands' form as it did at first."""

import numpy as np
import pytest

import autotune_lib as at
from tests.matrices import SMALL

DENSE = SMALL.toarray()


def used(plan, *operands, **named):
    for _ in range(3):
        plan(*operands, **named)
    assert plan._forms
    return plan


def test_spmv_of_a_known_form(put):
    memory, A = put(np.arange(12)), at.SparseMatrix(SMALL)
    x, y = memory[:3], memory[3:6]
    plan = used(used(at.plan("spmv", A, x), x, out=y), x)
    assert plan(x, 2, -1.0, out=y) is y and y.get().tolist() == plan(x).get().tolist() == (DENSE @ [0, 1, 2]).tolist()
    for call, error, message in [
        (lambda: plan(x, out=memory[2:5]), ValueError, "out overlaps x"),
        (lambda: plan(memory[5:8], out=y), ValueError, "out overlaps x"),
        (lambda: plan(x, out=memory[3:7]), ValueError, "out has shape"),
        (lambda: plan(put([1, 2, 3], "float32"), out=y), TypeError, "x has dtype"),
        (lambda: plan(x, "2", out=y), TypeError, "alpha is a str"),
        (lambda: plan(x, beta=1.0), ValueError, "pass `out`"),
        (lambda: plan(None), TypeError, "x is a NoneType"),
    ]:
        with pytest.raises(error, match=message):
            call()


def test_a_strided_vector_is_updated_through_a_copy(array):
    memory = array(np.ones(6))
    at.spmv(at.SparseMatrix(SMALL), array([1, 2, 3]), beta=2, out=memory[::2])
    assert (memory if isinstance(memory, np.ndarray) else memory.get()).tolist() == [9, 1, 2, 1, 20, 1]


def test_columns_of_one_array_at_any_alignment(put):
    values = np.arange(60.0).reshape(3, 20)
    memory, A = put(values, "float32"), at.SparseMatrix(SMALL)
    plan = used(at.plan("spmm", A, memory[:, :4]), memory[:, :4], out=memory[:, 4:8])
    for first, target in ((0, 12), (8, 4), (9, 16), (0, 5)):
        source = memory[:, first : first + 4]
        expected = DENSE @ source.get()
        np.testing.assert_array_equal(plan(source, out=memory[:, target : target + 4]).get(), expected)
    with pytest.raises(ValueError, match="out overlaps X"):
        plan(memory[:, 4:8], out=memory[:, 4:8])
    with pytest.raises(ValueError, match="made without values"):
        plan(memory[:, :4], put(np.ones(4), "float32"), out=memory[:, 4:8])


def test_a_planned_scale_is_the_default(put):
    A, host = at.SparseMatrix(SMALL), np.arange(6.0).reshape(3, 2) / 5
    plan = used(at.plan("attention", A, q := put(host), q, q, scale=3), q, q, q)
    for scale, wanted in ((None, 3), (0.5, 0.5)):
        np.testing.assert_allclose(plan(q, q, q, scale).get(), at.attention(A, host, host, host, wanted))
