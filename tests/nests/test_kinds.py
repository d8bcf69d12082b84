"""Each kind of nest gets the kind of kernel that suits it, and gives what gcc's code does."""

import numpy as np
import pytest

from autotune_lib.gpu import compiler
from autotune_lib.programs.parameter_check import launched
from autotune_lib.programs.problem import Problem
from autotune_lib.specs.steps import units_of
from autotune_lib.specs.table import around

SQUARE, LOOP = "double a[n][n]", "for (int {0} = {1}; {0} < {2}; {0}++)".format
INDEX, ROW, COLUMN, DEPTH = LOOP("i", 0, "n"), LOOP("i", 0, "n"), LOOP("j", 0, "m"), LOOP("k", 0, "n")
INSIDE = " ".join(LOOP(each, 1, "n - 1") for each in "ijk")
NESTS = {
    "product": f"""void f(int n, int m, double scale, {SQUARE}, double b[n][m], double c[n][m]) {{
        {ROW} {COLUMN} {{ double sum = 0; {DEPTH} sum += a[i][k] * b[k][j]; c[i][j] = scale * sum - c[i][j]; }} }}""",
    "triangle": f"""void f(int n, int m, {SQUARE}, double b[n][m]) {{
        {ROW} {COLUMN} {LOOP("k", "i + 1", "n")} b[i][j] -= 0.25 * a[k][i] * b[k][j]; }}""",
    "scratch": f"""void f(int n, int m, double a[3][m][n], double b[n][n], double row[n]) {{
        {LOOP("r", 0, 3)} {COLUMN} {{ {ROW} {{ row[i] = 0; {DEPTH} row[i] += a[r][j][k] * b[k][i]; }}
                                      {ROW} a[r][j][i] = row[i]; }} }}""",
    "rows and columns": f"""void f(int n, int m, double a[n][m], double sums[n], double largest[m], double* total) {{
        {ROW} {COLUMN} {{ sums[i] += a[i][j]; if (a[i][j] > largest[j]) largest[j] = a[i][j];
                          *total += a[i][j] * a[i][j]; }} }}""",
    "smoothing": f"""void f(int m, int n, {SQUARE}, double b[n][n], double edge[m]) {{ {LOOP("t", 0, "m")} {{
        {INDEX} a[0][i] = edge[t];
        {LOOP("i", 1, "n - 1")} {LOOP("j", 1, "n - 1")} b[i][j] = (a[i - 1][j] + a[i + 1][j] + a[i][j - 1]) / 3;
        {LOOP("i", 1, "n - 1")} {LOOP("j", 1, "n - 1")} a[i][j] = (a[i][j] + b[i][j + 1] + b[i - 1][j]) / 3; }} }}""",
    "heat": f"""void f(int m, int n, double a[n][n + 3][n], double b[n][n + 3][n], double wall[m]) {{
        {LOOP("t", 0, "m")} {{ {INDEX} {LOOP("j", 0, "n + 3")} a[i][j][0] = wall[t];
        {INSIDE} b[i][j][k] = (a[i - 1][j][k] + a[i + 1][j][k + 1] + a[i][j - 1][k - 1]) / 3;
        {INSIDE} a[i][j][k] = (a[i][j][k] + b[i + 1][j + 1][k] + b[i - 1][j][k + 1]) / 3; }} }}""",
    "waves": f"""void f(int m, int n, double u[n], double v[n]) {{ {LOOP("t", 0, "m")} {{
        {LOOP("i", 1, "n")} v[i] += 0.3 * (u[i] - u[i - 1]);
        {LOOP("i", 0, "n - 1")} u[i] += 0.3 * (v[i + 1] - v[i]); }} }}""",
    "elimination": f"""void f(int n, int m, {SQUARE}) {{ {DEPTH} {{
        {LOOP("i", "k + 1", "n")} a[i][k] /= a[k][k];
        {LOOP("i", "k + 1", "n")} {LOOP("j", "k + 1", "n")} a[i][j] -= a[i][k] * a[k][j]; }} }}""",
    "distances": f"""void f(int n, int m, int d[n][n]) {{ {DEPTH} {ROW} {LOOP("j", 0, "n")}
        if (d[i][k] - d[k][j] / 4 < d[i][j]) d[i][j] = d[i][k] - d[k][j] / 4; }}""",
    "alignment": f"""void f(int n, int m, char x[n], char y[m], int s[n + 1][m + 1]) {{ {ROW} {COLUMN} {{
        int gap = (s[i][j + 1] > s[i + 1][j] ? s[i][j + 1] : s[i + 1][j]) - 1, pair = s[i][j] + (x[i] == y[j]);
        s[i + 1][j + 1] = gap > pair ? gap : pair; }} }}""",
    "sweep": f"""void f(int n, int m, double a[n][m]) {{ for (int i = n - 2; i > 0; i--) {LOOP("j", 1, "m - 1")}
        a[i][j] = (a[i + 1][j + 1] + a[i][j - 1] + a[i][j + 1] + a[i - 1][j - 1]) / 4; }}""",
    "running": f"""void f(int n, int m, double a[n][m]) {{ {LOOP("i", 1, "n")} {{ double left = 1; {COLUMN} {{
        double mixed = (left + a[i - 1][j]) / 3; left = mixed + a[i][j]; a[i][j] = mixed * left / 2; }} }} }}""",
    "filter": f"""void f(int n, int m, double x[n][m], double y[n][m]) {{ {ROW} {{ double last = 0;
        for (int j = m - 1; j >= 0; j--) {{ y[i][j] = x[i][j] + last / 2; last = y[i][j]; }} }} }}""",
}
KINDS = {"product": "Contraction<", "triangle": ".mend(", "scratch": "Contraction<", "rows and columns": "Sum<Most"}
KINDS |= {"smoothing": "Window<", "waves": "Window<", "elimination": "Contraction<", "filter": "input0[unroll]"}
KINDS |= dict.fromkeys(("alignment", "sweep", "running"), "wave++")


def sizes_of(found, n, m):
    return {name: size for name, size in {"n": n, "m": m}.items() if name in found.spec.file.sizes}


@pytest.mark.parametrize("name", NESTS)
def test_it_is_right_at_every_size(nest, name):
    found = nest(NESTS[name])
    assert KINDS.get(name, "") in found.spec.text
    for n, m in (
        {"smoothing": (150, 19), "heat": (21, 3)}.get(name, (70, 19)),
        (1, 1),
        (0, 0),
        (5, 0),
        (2, 35),
        (35, 70),
    ):
        found.check(**sizes_of(found, n, m))


@pytest.mark.parametrize("name", ["product", "rows and columns", "smoothing"])
def test_a_nest_of_doubles_also_takes_floats(nest, name):
    nest(NESTS[name]).check("float32", n=37, m=21)


@pytest.mark.parametrize(
    ("name", "most"),
    [("product", 1), ("filter", 1), ("smoothing", 50), ("elimination", 404), ("distances", 1000), ("alignment", 399)],
)
def test_the_launches_are_few(nest, name, most):
    found = nest(NESTS[name])
    assert 0 < found.launches(**sizes_of(found, 200, 200)) <= most


@pytest.mark.parametrize("name", ["triangle", "rows and columns", "smoothing", "filter"])
def test_other_parameters_give_the_same_bits(nest, device, name):
    found = nest(NESTS[name] + "int main() { int n = 67, m = 21; }")
    sizes = found.spec.file.check_sizes[0]
    space, problem = found.space(**sizes), Problem.of_arrays(device, found.spec, "float64", sizes)
    table = around(space, space.default(), found.spec.file.parameters_of(name == "triangle"))
    with device.setup():
        sample, results = problem.sample(), set()
        for configuration in (space.default(), table[1], table[len(table) // 2], table[len(table) - 1]):
            sample.poison_outputs()
            assert not launched(problem, configuration, sample).mistake()
            results.add(b"".join(each.array.tobytes() for each in sample.results.values()))
    assert len(results) == 1


@pytest.mark.parametrize("counter", ["long", "unsigned", "unsigned long"])
def test_the_counters_type_does_not_change_the_kernel(nest, counter):
    found = nest(NESTS["triangle"].replace("for (int", f"for ({counter}"))
    assert "Contraction<" in found.spec.text
    found.check(n=37, m=11)


def test_an_infinity_outside_a_triangle_stays_there(nest):
    def change(a, b):
        b[3, 2] = np.inf

    nest(NESTS["triangle"]).check(change=change, n=40, m=11)


def test_many_blocks_share_one_long_sum(nest):
    found = nest(f"void f(int n, double* x, double* out) {{ double s = 0; {INDEX} s += fabs(x[i]); *out = sqrt(s); }}")
    space = found.space(n=70_001)
    assert space.evaluate([name for name in found.spec.file.terms if name.endswith("splits")], space.default()) == [4]
    found.check(n=70_001), found.check(n=70_001)


@pytest.mark.parametrize("target", ["sm_80", "sm_90"])
@pytest.mark.parametrize("name", ["triangle", "rows and columns", "smoothing", "filter"])
def test_it_compiles_for_real_cards(nest, name, target):
    space = nest(NESTS[name]).space()
    assert all(
        compiler.compiled(source, kernel, target, build=build)[0]
        for source, kernel, build in units_of(space, space.default())
    )
