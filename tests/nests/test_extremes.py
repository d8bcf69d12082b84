"""The greatest and least values of data with NaNs, where each way to write one in C has its own result."""

import numpy as np
import pytest

FORMS = [
    "M = M > X ? M : X;",
    "M = X >= M ? M : X;",
    "M = X > M ? X : M;",
    "if (X < M) M = X;",
    "M = fmax(M, X);",
]


def with_nans(a, m):
    a[0], m[[0, 4]] = np.nan, np.nan
    a[1, 0] = a[2, -1] = a[3, a.shape[1] // 2] = a[3, 5] = np.nan


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("order", ["int j = 0; j < k; j++", "int j = k - 1; j >= 0; j--"])
def test_of_each_row(nest, form, order):
    statement = form.replace("M", "m[i]").replace("X", "a[i][j]")
    loops = f"for (int i = 0; i < n; i++) for ({order})"
    compiled = nest(f"#include <math.h>\nvoid f(int n, int k, double a[n][k], double m[n]) {{ {loops} {statement} }}")
    compiled.check(change=with_nans, n=6, k=300)


def test_of_a_whole_array_in_a_local_variable(nest):
    compiled = nest("""void f(int n, int k, double a[n][k], double m[n]) { double most = 0;
        for (int j = 0; j < k; j++) for (int i = 0; i < n; i++) most = most > a[i][j] ? most : a[i][j];
        m[0] = most; }""")

    def change(a, m):
        a[2, -3], a[5, 0] = np.nan, 9

    compiled.check(change=change, n=6, k=3000)


@pytest.mark.parametrize("form", FORMS)
def test_of_terms_that_are_scattered(nest, form):
    statement = form.replace("M", "m[i + j]").replace("X", "a[i][j]")
    loops = "for (int j = 0; j < k; j++) for (int i = 0; i < 4; i++)"
    compiled = nest(f"#include <math.h>\nvoid f(int k, double a[4][k], double m[k + 3]) {{ {loops} {statement} }}")
    compiled.check(change=with_nans, k=90)


@pytest.mark.parametrize("guarded", ["&& a[i + p] > v) v = a[i + p];", "&& w[p + 1] > 0) v = fmax(v, a[i + p]);"])
def test_of_a_window_whose_bounds_are_tested_with_the_data(nest, guarded):
    compiled = nest(f"""#include <math.h>
        void f(int n, double a[n], double w[3], double m[n]) {{ for (int i = 0; i < n; i++) {{ double v = -9;
            for (int p = -1; p <= 1; p++) if (i + p >= 0 && i + p < n {guarded}
            m[i] = v; }} }}""")
    compiled.check(change=lambda a, w, m: w.put(range(3), [1, -1, 1]), n=70)


def test_of_shortest_paths(nest):
    compiled = nest("""void f(int n, double d[n][n]) {
        for (int k = 0; k < n; k++) for (int i = 0; i < n; i++) for (int j = 0; j < n; j++)
            d[i][j] = d[i][j] < d[i][k] + d[k][j] ? d[i][j] : d[i][k] + d[k][j]; }""")

    def change(d):
        d[:] = abs(d)
        d[3, 66] = d[50, 2] = np.nan

    compiled.check(change=change, n=70)
