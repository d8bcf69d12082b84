"""cuBLAS stands in for a nest that is one product of whole matrices, and for no other."""

import numpy as np
import pytest

import autotune_lib as at

POINTS, DEPTH = "for (int i = 0; i < m; i++) for (int j = 0; j < n; j++)", "for (int p = 0; p < k; p++)"
PLAIN = "double a[m][k], double b[k][n], double c[m][n]"
SCALED = f"{POINTS} {{ c[i][j] *= t; {DEPTH} c[i][j] += s * a[i][p] * b[p][j]; }}"


def summed(result, start="0"):
    return f"{POINTS} {{ double sum = {start}; {DEPTH} sum += a[i][p] * b[p][j]; c[i][j] = {result}; }}"


def product(nest, arrays, body):
    found = nest(f"void f(int m, int n, int k, double s, double t, {arrays}) {{ {body} }}")
    found.may_use_cublas = True
    return found


@pytest.mark.parametrize(
    ("arrays", "body", "factors"),
    [
        (PLAIN, SCALED, ("s", "t")),
        (PLAIN, summed("sum"), (1, 0)),
        (PLAIN, summed("t * c[i][j] - 2.5 * sum"), (-2.5, "t")),
        (PLAIN, f"{DEPTH} {POINTS} c[i][j] -= a[i][p] * b[p][j];", (-1, 1)),
        ("double a[k][m], double b[n][k], double c[m][n]", f"{POINTS} {DEPTH} c[i][j] += b[j][p] * a[p][i];", (1, 1)),
        ("double* a, double* b, double* c", f"{POINTS} {DEPTH} c[i * n + j] += a[i * k + p] * b[j * k + p];", (1, 1)),
        (PLAIN.replace("double", "float"), summed("2.0f * sum", "0.0f").replace("double", "float"), (2, 0)),
        (PLAIN, summed("0.1f * sum + 0x1p-2 * c[i][j]"), (0.10000000149011612, 0.25)),
        (PLAIN, summed("(int)2.5 * sum"), (2, 0)),
        (PLAIN, summed("sum", start="1"), None),
        (PLAIN, summed("sum * sum"), None),
        (PLAIN, summed("s * t * sum"), None),
        (PLAIN, summed("sum + 0 * c[i][j]"), None),
        (PLAIN, summed("(float)sum"), None),
        (PLAIN, summed("sum + i"), None),
        (PLAIN, SCALED.replace("p = 0", "p = 1"), None),
        (PLAIN, SCALED.replace("j < n", "j < n && j <= i"), None),
        (PLAIN, SCALED.replace("b[p][j]", "b[k - 1 - p][j]"), None),
        (PLAIN.replace("b[k][n]", "b[k][n + 1]"), SCALED, None),
        (PLAIN.replace("double a", "float a"), SCALED, None),
    ],
    ids=lambda each: str(each)[-30:],
)
def test_what_cublas_stands_in_for(nest, arrays, body, factors):
    found = product(nest, arrays, body)
    gemm = found.spec.file.gemm
    assert (gemm and (gemm.alpha, gemm.beta)) == factors
    for m, n, k in ((19, 35, 11), (3, 2, 0), (0, 2, 3)):
        found.check(m=m, n=n, k=k)
    found.check("float32" if "float a" not in arrays else None, m=5, n=9, k=7)


def test_a_factor_of_zero_keeps_a_nan_as_the_c_does(nest, put):
    product(nest, PLAIN, SCALED)
    kernel, ones = at.kernel("nest.c"), put(np.ones((2, 2)))
    assert kernel.explain(s=1, t=1, a=ones, b=ones, c=put(np.ones((2, 2)))).kernel == "cublas_gemm"
    found = kernel(s=1, t=0, a=ones, b=ones, c=put(np.array([[np.nan, 1], [1, 1]]))).get()
    np.testing.assert_array_equal(found, [[np.nan, 2], [2, 2]])
