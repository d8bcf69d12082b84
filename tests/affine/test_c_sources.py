"""Kernels in C: the language, and what they may do to the process that calls them."""

import subprocess
import sys

import numpy as np
import pytest

import autotune_lib as at

SQUARE = {"a": {"shape": ["n", "n"]}, "c": {"shape": ["n", "n"], "role": "output"}}
EACH = "for (int i = 0; i < n; i++) for (int j = 0; j < n; j++)"


def transposing(project, source, **fields):
    fields = {"sizes": {"n": 5}, "operands": SQUARE, "arguments": ["n", "a", "c"], "dtypes": ["float64"]} | fields
    return project.write(source, "def k(a): return a.T", suffix="c", parameters={"way": [1, 2]}, **fields)


@pytest.mark.parametrize(
    "source",
    [
        f"void k(int n, double a[n][n], double c[restrict n][n]) {{ {EACH} c[i][j] = a[j][i] + 0 * way; }}",
        f"""#include <stdlib.h>
        static void k(int n, const value_t* restrict a, value_t c[static 1]) {{
            double* new = malloc(8 * way), class = _Generic(*a, double: 1, default: 0);
            {EACH} *new = class * a[j * n + i], c[i * n + j] = *new;
            free(new);
        }}""",
        f"""#include <vector>
        void k(int n, const double* a, double* c) {{
            std::vector<double> copy(a, a + n * n);
            {EACH} c[i * n + j] = copy[j * n + i] + 0 * way;
        }}""",
    ],
    ids=["arrays of variable length", "words of C", "C++ in a .c file"],
)
def test_a_c_file_is_tuned_and_called(project, source):
    assert "failed" not in transposing(project, source).tune()
    np.testing.assert_array_equal(at.kernel(project.spec)(a := np.arange(9.0).reshape(3, 3)), a.T)


def test_a_mistake_in_c_is_told_in_its_own_terms(project):
    output = transposing(project, "void k(int n, double a[n][n], double c[n][n]) { c[0][0] = way * b; }").tune(
        fails=True
    )
    assert "undeclared" in output


def test_arguments_in_the_wrong_order_do_not_compile_in_c(project):
    source = "void k(double* restrict a, int n, double c[n][n]) { c[0][0] = way; }"
    assert "does not compile" in transposing(project, source).tune(fails=True)


def in_a_process(project, lines):
    start = f"import os, numpy as np, autotune_lib as at\nk, a = at.kernel({str(project.spec)!r}), np.eye(64)\n"
    return subprocess.check_output([sys.executable, "-c", start + lines], text=True, timeout=100).split()


def test_fast_math_leaves_the_process_its_subnormals(project):
    source = f"""#include <fenv.h>
    void k(int n, double a[n][n], double c[n][n]) {{ fesetround(FE_UPWARD); {EACH} c[i][j] = a[j][i] + 0 * way; }}"""
    transposing(project, source, compiler_options=["-Ofast"])
    lines = "k(a)\nprint(np.float32(1e30) * np.float32(float(1e-39)) > 0, float(len(a)) + 1e-30 == len(a))"
    assert in_a_process(project, lines) == ["True", "True"]


def test_an_openmp_kernel_runs_after_a_fork(project):
    source = f"""void k(int n, double a[n][n], double c[n][n]) {{
#pragma omp parallel for num_threads(3)
    {EACH} c[i][j] = a[j][i] + 0 * way;
}}"""
    lines = """import signal
k(a)
if not os.fork():
    signal.alarm(20)
    os._exit(int(k(a).sum()))
print(os.waitstatus_to_exitcode(os.wait()[1]), int(k(a).sum()))"""
    assert in_a_process(transposing(project, source), lines) == ["64", "64"]


def test_a_kernel_runs_after_a_fork_that_found_another_thread_inside_it(project):
    source = f"""#include <unistd.h>
void k(int n, double a[n][n], double c[n][n], int* calls) {{
    if (++*calls == 2) usleep(600000);
    {EACH} c[i][j] = a[j][i] + 0 * way;
}}"""
    lines = """import signal, threading, time
k(a)
threading.Thread(target=k, args=[a]).start()
time.sleep(0.2)
if not os.fork():
    signal.alarm(20)
    os._exit(int(k(a).sum()))
print(os.waitstatus_to_exitcode(os.wait()[1]))"""
    fields = {"workspace": {"calls": 4}, "arguments": ["n", "a", "c", "calls"]}
    assert in_a_process(transposing(project, source, **fields), lines) == ["64"]
