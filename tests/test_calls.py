"""at.spmv, at.plan and at.explain, on the host and on a device."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse

import autotune_lib as at
from autotune_lib import paths
from autotune_lib.api.sparse_matrix import wrap
from autotune_lib.matrix import generators
from tests.matrices import SMALL, signed


def values(array):
    return array if isinstance(array, np.ndarray) else array.get()


@pytest.fixture
def A():
    return at.SparseMatrix(SMALL)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_result_has_the_operands_type(A, array, dtype):
    x = array([1, 2, 3], dtype)
    for y in (at.spmv(A, x), A @ x, at.plan("spmv", A, x)(x)):
        assert (type(y), values(y).dtype, values(y).tolist()) == (type(x), dtype, [7, 0, 18])


def test_out_alpha_and_beta(A, array):
    x, y = array([1, 2, 3]), array([1, 1, 1])
    assert at.spmv(A, x, beta=1, out=y) is y
    assert values(y).tolist() == [8, 1, 19]
    assert values(at.spmv(A, x, alpha=np.float32(2), out=array([np.nan] * 3))).tolist() == [14, 0, 36]


def test_strided_reversed_and_misaligned_x(A, array):
    for x in (array([1, 9, 2, 9, 3])[::2], array([3, 2, 1])[::-1], array(range(5), "float32")[1:4]):
        assert values(A @ x).tolist() == [7, 0, 18]


@pytest.mark.parametrize("shape", [(3, 3), (0, 3), (3, 0), (0, 0)])
def test_empty_matrices(array, shape):
    A = at.SparseMatrix(scipy.sparse.csr_array(shape))
    assert values(at.spmv(A, array([1] * shape[1]), out=array([np.nan] * shape[0]))).tolist() == [0] * shape[0]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda A, v: A @ v([1, 2]), ValueError, r"x has shape \(2,\).*\(3,\)"),
        (lambda A, v: A @ v([1, 2, 3], "int32"), TypeError, "x has dtype int32"),
        (lambda A, v: A @ v([1, 2, 3], "complex64"), TypeError, "x has dtype complex64"),
        (lambda A, v: A @ [1.0, 2.0, 3.0], TypeError, "x is a list"),
        (lambda A, v: at.spmv(SMALL, v([1, 2, 3])), TypeError, "at.SparseMatrix"),
        (lambda A, v: at.spmv(A, v([1, 2, 3]), out=v([0, 0])), ValueError, "out has shape"),
        (lambda A, v: at.spmv(A, v([1, 2, 3]), out=v([0, 0, 0], "float32")), TypeError, "out has dtype float32"),
        (lambda A, v: at.spmv(A, (x := v([1, 2, 3, 4]))[:3], out=x[1:]), ValueError, "out overlaps x"),
        (lambda A, v: at.spmv(A, v([1, 2, 3]), beta=1), ValueError, "pass `out`"),
        (lambda A, v: at.spmv(A, v([1, 2, 3]), alpha=1j), TypeError, "alpha is a complex"),
        (lambda A, v: at.spmv(A, v([1, 2, 3], "float32"), alpha=1e300), ValueError, "float32 cannot hold"),
        (lambda A, v: at.plan("spvm", A, v([1, 2, 3])), ValueError, "'spvm' is not an operation"),
        (lambda A, v: at.plan("spmv", A, v([1, 2, 3]))(v([1, 2, 3], "float32")), TypeError, "it must be float64"),
    ],
)
def test_bad_operands_are_named_and_do_no_harm(A, array, call, error, message):
    with pytest.raises(error, match=message):
        call(A, array)
    assert values(A @ array([1, 2, 3])).tolist() == [7, 0, 18]


def test_a_plan_refuses_operands_from_elsewhere(A, put):
    with pytest.raises(ValueError, match="x is on the host"):
        at.plan("spmv", A, put([1, 2, 3]))(np.ones(3))
    with pytest.raises(TypeError, match="out must be"):
        at.spmv(A, put([1, 2, 3]), out=np.ones(3))


@pytest.mark.parametrize(
    ("recipe", "kernels"),
    [
        (generators.Stencil(generate="stencil", points=5, side=310), ["spmv_dia"]),
        (
            generators.Hubs(generate="hubs", nodes=3000, degree=3, hubs=2, hub_degree=2500),
            ["spmv_csr_rows", "spmv_teams"],
        ),
    ],
)
def test_an_untuned_matrix_gets_a_kernel_that_suits_it(put, recipe, kernels):
    A = wrap(recipe.build(np))
    x = signed(A.shape[1])
    explanation = at.explain("spmv", A, put(x))
    assert explanation.kernel in kernels and explanation.basis == "estimate"
    assert f"kernel: {explanation.kernel}" in str(explanation) and "x, estimated" in str(explanation)
    np.testing.assert_allclose((A @ put(x)).get(), A.to_scipy() @ x, atol=1e-11)


def test_threads_share_a_matrix(A, put):
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda k: (A @ put([k, 2 * k, 3 * k])).get().tolist(), range(40)))
    assert results == [[7 * k, 0, 18 * k] for k in range(40)]


def test_multiplying_loads_no_heavy_library():
    program = """
import sys, numpy, autotune_lib as at
assert at.spmv(at.SparseMatrix.from_edges([0], [0], [2.0]), numpy.ones(1)) == 2
print(*{"kernel_tuner", "snakemake", "pandas", "sklearn", "z3", "matplotlib", "torch", "cupy"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", program], cwd=paths.ROOT, text=True).strip() == ""
