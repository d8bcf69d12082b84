"""Tuning a loop nest, and writing it out for a program."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import autotune_lib as at
from autotune_lib import paths
from autotune_lib.generators.nests import original
from autotune_lib.generators.nests.kernels import writer
from autotune_lib.tuning.journal import read_journal
from tests.conftest import HAS_GPU

SOURCE = """
static void init_array(int n, double* scale, double a[N][N]) {
    *scale = 0.5;
    for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) a[i][j] = i + 2 * j + 1;
}

void scaled(int n, double scale, double a[N][N], double sums[N])
#ifdef ONLY_MAIN
;
#else
{
    for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) a[i][j] *= scale;
    for (int i = 1; i < n; i++) for (int j = 0; j < n; j++) a[i][j] += a[i - 1][n - 1 - j];
    for (int i = 0; i < n; i++) { sums[i] = 0; for (int j = 0; j < n; j++) sums[i] += a[i][j]; }
}
#endif

int main(void) {
    static double a[N][N], sums[N];
    double scale;
    int n = 12;
    init_array(n, &scale, a);
    scaled(n, scale, a, sums);
    __builtin_printf("%g %g %g", sums[n - 1], a[3][2], a[1][n]);
}
"""
TUNE = ("tune", "my nest.c", "-DN=20", "--dtype", "float64")


@pytest.fixture(autouse=True)
def _file():
    Path("my nest.c").write_text(SOURCE)


def trials():
    return [line["trial"] for each in paths.DEFAULT_RESULTS.rglob("trials.jsonl") for line in read_journal(each)]


def test_its_kernels_are_tuned_one_by_one_and_the_record_serves(autotune, tuner, put):
    assert "x the default" in (printed := autotune(*TUNE, "--max-evaluations", 3)) and "failed" not in printed
    assert len(trials()) <= 1 + 3 * 2
    explanation = at.kernel("my nest.c", {"N": 20}).explain(scale=1.0, a=put(np.ones((12, 12))), sums=put(np.ones(12)))
    assert explanation.basis == "record"
    assert "the parameters tuned for n=12" in autotune("generate", "my nest.c", "-o", "out", "-D", "N=20")
    host = Path("out/my_nest_host.cu").read_text()
    assert all(f"constexpr int {name} = {value};" in host for name, value in explanation.parameters.items())


def test_a_campaign_tunes_it_from_the_tile_model_s_shortlist(autotune, emulated, tuner, watts):
    from autotune_lib.cli.own_kernels import tune_here

    kernels = [{"spec": "my nest.c", "defines": {"N": 80}, "sizes": {"n": 70}, "dtypes": ["float64"]}]
    Path("campaign.yaml").write_text(json.dumps({"kernels": kernels, "strategy": "eatss", "objective": "energy"}))
    tune_here({"campaign": "campaign.yaml"})
    assert 1 < len(trials()) < 15 and all(each["energy_uj"] for each in trials())


def test_a_kernel_that_differs_from_the_c_is_not_tuned(autotune, tuner, monkeypatch):
    usual = writer.in_c
    monkeypatch.setattr(writer, "in_c", lambda *given: usual(*given).replace("* scale", "* scale * 1.001"))
    assert "the default differs from the reference at n=" in autotune(*TUNE, fails=True)


def test_inputs_come_from_init_array_if_that_ends_in_time(nest, monkeypatch):
    found = nest(SOURCE, defines={"N": 20})
    assert found.spec.file.sizes == {"n": 12} and found.inputs({"n": 2})["a"].tolist() == [[1, 3], [2, 4]]
    monkeypatch.setattr(original, "INIT_LIMIT_S", 0.05)
    assert nest(SOURCE.replace("*scale = 0.5;", "for (;;);"), defines={"N": 20}).inputs({"n": 2})["a"].all()


def test_the_written_spec_is_an_ordinary_one(autotune, put):
    assert "not tuned" in autotune("generate", "my nest.c", "-o", "out", "-DN=20")
    assert at.kernel("out/my_nest.yaml")(2.0, put(np.ones((2, 2))), put(np.ones(2)))[1].get().tolist() == [4, 8]
    autotune("generate", "my nest.c", "-o", "out", "-DN=20")
    Path("out/my_nest.cu").write_text("// mine")
    assert "was not generated" in autotune("generate", "my nest.c", "-o", "out", "-DN=20", fails=True)
    assert Path("out/my_nest.cu").read_text() == "// mine"


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_a_program_links_to_the_host_function(autotune):
    autotune("generate", "my nest.c", "-o", "out", "-DN=20")
    for command in (
        "gcc -DN=20 'my nest.c' -o original && gcc -DN=20 -DONLY_MAIN -c 'my nest.c' -o main.o",
        f"nvcc -std=c++17 -arch={'native' if HAS_GPU else 'sm_90'} main.o out/my_nest_host.cu -o generated",
    ):
        subprocess.run(command, shell=True, check=True)
    assert not HAS_GPU or subprocess.check_output("./generated") == subprocess.check_output("./original")


def test_the_library_loads_neither_isl_nor_the_parser():
    program = "import sys, autotune_lib.cli.main; assert not {'islpy', 'pycparser'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", program], check=True, cwd=paths.ROOT)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_nest_that_magnifies_its_rounding_is_tuned(autotune, tuner, dtype):
    Path("chaos.c").write_text(
        """void chaos(int n, double a[n][n], double x[n]) { for (int i = 0; i < n; i++) {
        x[i] = (1e5 + x[i]) - 1e5;
        for (int j = 0; j < n; j++) x[i] += a[i][j];
        x[i] = x[i] / 64 - floor(x[i] / 64);
        for (int k = 0; k < 16; k++) x[i] = 4 * x[i] * (1 - x[i]); } }
    int main() { int n = 70; }""".replace("void", "#include <math.h>\nvoid")
    )
    assert "x the default" in autotune("tune", "chaos.c", "--dtype", dtype, "--max-evaluations", 1)
