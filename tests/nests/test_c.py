"""The C that is accepted, and what is said of the rest."""

from pathlib import Path

import numpy as np
import pytest

import autotune_lib as at
from autotune_lib.generators.nests import folders

EACH = "for (int i = 0; i < n; i++)"
ACCEPTED = {
    "flat": f"""void f(int n, int m, const float* restrict a, float* b) {{
        {EACH} for (int j = 0; j < m; j++) b[j * n + i] = a[i * m + j]; }}""",
    "flat with an index": """void f(int n, int m, double* u, double* v) { int at;
        for (int i = 1; i < n - 1; i++) for (int j = 1; j < m - 1; j++) { at = i * m + j; const int up = at - m;
            v[at] = u[up] + u[at + m] + u[at - 1] + u[(n - 1) * m + j]; } }""",
    "flat in three sides": f"""void f(int n, int m, double* a) {{
        {EACH} for (int j = 0; j < m; j++) for (int k = 0; k < n; k++)
        a[(i * m + j) * n + k] += a[i * m * n + n * j + n - 1] * (k < n - 1); }}""",
    "a pitch": f"void f(int n, int m, double* a) {{ {EACH} for (int j = 0; j < n; j++) a[i * m + j] *= 2; }}",
    "constant sides": f"""#define N 64\nvoid f(int n, int m, double a[N][N], double b[N]) {{
        {EACH} for (int j = 0; j < m; j++) a[i][j] += b[j]; }}""",
    "steps": """void f(int n, int m, double x[n], double y[n]) {
        for (int i = n - 1; i > 0; i -= 3) for (int j = i % 2; j <= i && j < m; j = j + 2)
            if (j != 4) y[i] += x[j / 2]; }""",
    "guarded reads": f"""void f(int n, double x[n], double y[n]) {{
        {EACH} y[i] = (i > 0 ? x[i - 1] : 0) + (i + 1 < n && x[i + 1] > 0); }}""",
    "math.h": f"""#include <math.h>\n#include <stdio.h>\n#include <stdlib.h>
        void f(int n, double x[n]) {{ {EACH}
            x[i] = fmin(pow(fabs(x[i]), 1.5), INFINITY) + sin(M_PI * i / n) + abs(i - 3) + floor(x[i]); }}""",
    "types": """#include <stddef.h>\n#include <stdint.h>
        typedef double real; enum { LOW = 2, HIGH }; static const real half = .5;
        void f(size_t n, int64_t shift, real x[n], uint8_t y[n]) { for (size_t i = 0; i != n; ++i) {
            y[i] = y[i] * 100 + (i - HIGH > 9); x[i] = half * shift + y[i]; } }""",
    "clashing names": f"""void f(int n, double lambda, double in[n], double new[n], double p0[n], double _x[n]) {{
        lambda *= 2; {EACH} {{ double total = in[i], c0 = total * lambda; new[i] = p0[i] = c0 - _x[i]; }} }}""",
    "an unsigned term": f"""void f(int n, unsigned a[n], long* r, double* s) {{
        {EACH} {{ *r -= a[i]; *s = *s - a[i] + 0.5; }} }}""",
    "wrapping tests": """void f(unsigned long n, unsigned m, double a[n][n], double x[n], double y[n]) {
        for (unsigned long i = 0; i < n; i++) for (unsigned long j = 0; j < n; j++) {
            if ((i - j) % 3) a[i][j] = 0;
            if (i * 1000000000 < j || (i < j && j < i && x[0])) a[i][j] = 2;
            if (i - j > m) a[i][j] += 1; }
        for (unsigned i = 0; i < n; i++) { unsigned drawn = m + i * 1103515245u;
            if (drawn < 2147483648u) x[i] = 1; else x[i] += 2;
            if (!((i - 1) / 4)) x[i] *= 3;
            y[i] = (i - 3) % 5 ? 0 : x[i]; } }""",
    "an unsigned guard": f"""void f(int n, double x[n], double y[n]) {{ {EACH} for (int d = -2; d < 3; d++) {{
        if ((unsigned)(i + d) < (unsigned)n) y[i] += x[i + d]; y[i] *= (unsigned)(i - d) < n ? x[i - d] : 1; }} }}""",
    "tests of the data": f"""#include <float.h>\nvoid f(int n, int m, double a[n][m], int least[n]) {{
        {EACH} {{ double best = DBL_MAX;
            for (int j = 0; j < m; j++) if (a[i][j] < best) {{ best = a[i][j]; least[i] = j; }}
            if (i & 1 || i * i < m) {{ double old = best; for (int j = 0; j < m; j++) if (j % 2) a[i][j] -= old; }}
            else if (a[i][0] > 0) a[i][0] = least[i] = -1; }} }}""",
    "tables and formulas": f"""#include <math.h>\ndouble const two = 2; const int w[2][3] = {{{{1, 2}}, {{3, 4, 5}}}};
        static double twice(double x) {{ return two * x; }} static int half(int two) {{ return two / 2; }}
        void f(int n, double unused, double x[n]) {{ (void)unused; static const float h[] = {{.5, .25}};
            {EACH} {{ double own[3] = {{x[i], 1}}; for (int k = 0; k < 3; k++) own[k] += w[i % 2][k] * h[k > 0];
                x[i] = twice(own[0] + own[1] * own[2]) + half(i + .9) + isinf(own[0] / 0) + isfinite(x[i]); }} }}""",
    "channels": f"""void f(int n, int m, float* a, float* grey) {{ {EACH} for (int j = 0; j < m; j++)
        for (int c = 0; c < 3; c++) grey[i * m + j] += a[(i * m + j) * 3 + c] * c; }}""",
    "a shift": "void f(int n, double x[n]) { for (int i = 0; i < n - 1; i++) x[i] = x[i + 1]; }",
    "a marked function": f"""\ufeff#include <stdio.h>\r\nvoid show(double x) {{ printf("{{%f", x); }}\r
        static void f(int n, double x[n]) {{\r
#pragma scop\r\n{EACH} x[i]++; /* \u00e9 */\r\n#pragma endscop\r\n}}\r\nint main() {{ elsewhere(); }}""",
}


@pytest.mark.parametrize("name", ACCEPTED)
def test_what_is_accepted(nest, name):
    found = nest(ACCEPTED[name])
    for sizes in ({"n": 13, "m": 37}, {"n": 1, "m": 1}):
        found.check(**{name: sizes[name] for name in found.spec.file.sizes})


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (f"{EACH}\n x[i * i] = 0;", r"nest.c, line 3: `i \* i` is not affine"),
        (f"{EACH}\n x[ids[i]] = 0;", r"line 3: `ids\[i\]` depends on the data"),
        (f"{EACH}\n for (int j = 0; j < ids[i]; j++) x[i] += 1;", "line 3: .* bounds and conditions must be affine"),
        (f"int j = 0; {EACH} {{\n x[i] = j; for (j = 0; j < n; j++) ids[i] += j; }}", "line 3: j is a loop's counter"),
        ("for (unsigned i = 0; i < n; i++)\n x[(i - 1) % 3 + 1] += ids[i];", "line 3: an unsigned number .* wraps"),
        ("\nwhile (n > 0) x[0] = ids[0];", "line 3: `while .* is not affine"),
        (f"{EACH} {{ x[i] = ids[i];\n break; }}", "line 3: `break;` is not affine"),
        ("for (int i = 1; i < n; i *= 2) x[i] = ids[i];", "line 2: i must change by a constant"),
        ("for (int i = 0; i < n; i--) x[0] = ids[0];", "line 2: this loop does not always end"),
        (f"{EACH} {{ x[i] = ids[i];\n i++; }}", "line 3: `i` is a loop's counter"),
        (
            "int i; for (i = 0; i < n; i++) x[i] = ids[i];\n x[0] = i;",
            "line 3: i is a loop's counter, and is used outside",
        ),
        (f"{EACH} x[i] = rand() + ids[i];", "line 2: it calls rand"),
        (f"{EACH} *(x + i) = ids[i];", "line 2: .* computes with a pointer"),
        (f"{EACH} {{ double* row = x + i; *row = ids[i]; }}", "line 2: row is a pointer"),
        (f"{EACH} x[i] = scale * ids[i];", "line 2: scale is neither"),
        ("for (int i = 0; i <= n; i++) x[i] = ids[0];", "line 2: an index of x goes outside the array"),
        ("for (int i = 1; i < n; i++) x[i] = x[i - 1] * x[i] + ids[i];", "line 2: f has no parallelism"),
        (f"{EACH} x[i] = ids[i] +;", "line 2: this is not plain C"),
        ("x[0] = ids[0];" * 101, "limit of 100 assignments"),
        (f"{EACH} x[i] = ids[i]; }}\nvoid g() {{", "has the functions f, g: put `#pragma scop`"),
        ('\n#include "absent.h"\n', "absent.h.* Name its folder with -I"),
        ("/*" + " " * 10**6 + "*/", "larger than the limit of 1,000,000 bytes"),
    ],
    ids=lambda each: each[-25:],
)
def test_what_is_refused(body, message):
    Path("nest.c").write_text(f"void f(int n, double x[n], int ids[n]) {{\n{body}\n}}")
    with pytest.raises(ValueError, match=message):
        at.kernel("nest.c")


def test_a_schedule_that_takes_too_long_is_refused(nest, monkeypatch):
    monkeypatch.setattr(folders, "TIME_LIMIT_S", 1e-4)
    with pytest.raises(ValueError, match="takes longer to schedule than the limit"):
        nest(ACCEPTED["steps"])


def test_arrays_that_overlap_and_sizes_that_do_not_fit_are_refused(nest, put):
    nest(ACCEPTED["guarded reads"]), nest(ACCEPTED["a pitch"], name="pitch.c")
    with pytest.raises(ValueError, match="y overlaps x"):
        at.kernel("nest.c")(x=(both := put(np.ones(6)))[:4], y=both[2:])
    with pytest.raises(ValueError, match=r"pitch needs .*m >= n.*n=3 m=2"):
        at.kernel("pitch.c")(n=3, m=2, a=both)


@pytest.mark.parametrize("is_on_host", [False, True])
def test_with_all_sizes_named_a_pointer_takes_any_array_that_is_long_enough(nest, put, is_on_host):
    nest(f"void f(int n, double* a) {{ {EACH} a[i * (n + 1)] = 1; }}")
    for length in (16, 17, 23):
        found = at.kernel("nest.c")(n=4, a=np.zeros(length) if is_on_host else put(np.zeros(length)))
        assert np.flatnonzero(found if is_on_host else found.get()).tolist() == [0, 5, 10, 15]
    with pytest.raises(ValueError, match=r"must be \(16,\)"):
        at.kernel("nest.c")(n=4, a=put(np.zeros(15)))


def test_a_repeated_call_follows_the_sizes_that_it_names(nest, put):
    nest(f"void f(int n, double* a) {{ {EACH} a[i] += 1; }}")
    kernel, a = at.kernel("nest.c"), put(np.zeros(3))
    for n in (*[3] * 40, *[1] * 40, 2):
        kernel(n=n, a=a)
    assert a.get().tolist() == [81, 41, 40]


def test_a_function_of_the_file_s_own_is_not_taken_for_that_of_math_h(nest):
    with pytest.raises(ValueError, match="it calls round, which does more than return"):
        nest(f"""static double round(double x) {{ x *= 100; return (int)x / 100.; }}
            void f(int n, double x[n]) {{\n#pragma scop\n{EACH} x[i] = round(x[i]); }}""")


def test_locals_may_be_called_as_the_members_of_thread_idx(nest):
    nest(f"void f(int n, double a[n]) {{ {EACH} {{ double x = a[i] + 1; a[i] = x * x; }} }}").check(n=45)
    loops = "int x, y; for (y = 0; y < n; y++) for (x = 0; x < n; x++)"
    nest(f"void f(int n, double a[n][n]) {{ {loops} a[y][x] += x; }}").check(n=45)


def test_parameters_may_be_called_as_a_wavefront_s_own_variables(nest):
    nest("""void f(int n, double wave, double tile[n][n], double row[n], double column[n]) {
        for (int i = 1; i < n; i++) for (int j = 1; j < n; j++)
            tile[i][j] = wave * (tile[i - 1][j] + tile[i][j - 1]) + row[i] + column[j]; }""").check(n=45)


def test_defines_includes_and_edits_count(put):
    Path("my headers").mkdir()
    Path("nest.c").write_text(f"#include <own.h>\nvoid f(int n, double x[n]) {{ {EACH} x[i] = OWN + GIVEN; }}")
    for own, given in ((1, 10), (2, 10), (2, "4 * 5")):
        Path("my headers/own.h").write_text(f"#define OWN {own}")
        found = at.kernel("nest.c", defines={"GIVEN": given}, includes=["my headers"])(x=put(np.zeros(2)))
        assert found.get().tolist() == [own + eval(str(given))] * 2


def test_arrays_on_the_host_run_the_c_itself(nest):
    nest(ACCEPTED["constant sides"])
    assert at.kernel("nest.c")(a=np.ones((2, 3)), b=np.arange(3.0)).tolist() == [[1, 2, 3]] * 2
    with pytest.raises(ValueError, match="constant sides"):
        at.kernel("nest.c")(a=np.ones((2, 65)), b=np.ones(65))


def test_a_long_call_is_replayed_with_the_numbers_that_it_is_given(nest, put):
    nest(f"""void f(int n, double step, double x[n][n]) {{
        for (int t = 1; t < n; t++) {EACH} x[t][i] = x[t - 1][n - 1 - i] + step; }}""")
    kernel, x = at.kernel("nest.c"), put(np.zeros((12, 12)))
    assert [kernel(step=step, x=x).get()[11, 0] for step in (1.0, 1.0, 1.0, 2.0, 1.0)] == [11, 11, 11, 22, 11]
