"""A user's kernel, from `autotune init` through tuning to the call."""

import faulthandler
import re
import subprocess
import sys

import numpy as np
import pytest

import autotune_lib as at
from autotune_lib import paths
from autotune_lib.campaign import supervisor
from autotune_lib.database import store

DATABASE = paths.DEFAULT_RESULTS / paths.DATABASE_NAME
SQUARES = ", ".join(f"t{n + 1}: t{n} * t{n}" for n in range(40))
VALUES = np.arange(2800, dtype="float32").reshape(40, 70)


def test_the_starter_in_c_is_tuned_live_by_a_campaign_and_then_called(autotune, tmp_path):
    autotune("init", "new folder")
    output = autotune("campaign", tmp_path / "new folder" / "campaign.yaml")
    assert "measured, CPU" in output and "1 of 1 jobs done: own transpose rows=1024 cols=1024, CPU" in output
    output = subprocess.check_output([sys.executable, "new folder/run.py"], text=True)
    assert output.count("is right: True") == 2 and "our fastest for rows=1024 cols=1024" in output


def test_init_replaces_nothing(autotune, tmp_path):
    (tmp_path / "run.py").write_text("mine")
    assert "already has run.py" in autotune("init", ".", fails=True)
    assert [path.read_text() for path in tmp_path.glob("*.*")] == ["mine"]


def test_a_cuda_kernel_is_tuned_and_its_record_is_used(autotune, starter, tuner, put):
    u = put(VALUES, "float32")
    assert at.kernel(starter.cuda).explain(u).basis == "default"
    autotune("tune", starter.cuda, "--dtype", "float32")
    smooth = at.kernel(str(starter.cuda))
    assert (smooth.explain(u).basis, smooth.explain(u).parameters) == ("record", store.read_all(DATABASE)[0].parameters)
    assert smooth.explain(u).default_us >= smooth.explain(u).time_us and "over the default" in str(smooth.explain(u))
    np.testing.assert_allclose(smooth(u, weight=0.25).get(), smooth(VALUES, weight=0.25), rtol=1e-6)
    assert smooth.explain(put(VALUES[:3], "float32")).basis == "hint"
    starter.edit("smooth.cu", "/ 2", "* 0.5")
    assert "edited" in at.kernel(starter.cuda).explain(u).why


def test_files_saved_on_windows(autotune, starter):
    clean = at.kernel(starter.c)._operation.spec.source_hash
    for path in starter.folder.iterdir():
        path.write_text(path.read_text(), "utf-8-sig", newline="\r\n")
    autotune("tune", starter.c, "--size", "rows=8, cols=9")
    assert [(record.source_hash, record.matrix) for record in store.read_all(DATABASE)] == [(clean, "rows=8 cols=9")]


def test_updated_and_integer_operands_and_c_headers(autotune, tmp_path):
    (tmp_path / "add.c").write_text(
        "#include <math.h>\nvoid add(int n, const int* restrict at, value_t* y, int step) {\n"
        "for (int i = 0; i < n; i++) y[i] += step * sqrt(at[i]) + flaw; }"
    )
    (tmp_path / "add.py").write_text(
        "def add(at, y, step): return y + step * at ** 0.5\n"
        "def add_inputs(n, rng): return {'at': rng.integers(9, size=n)}"
    )
    (tmp_path / "add.yaml").write_text(
        "{version: 1, name: add, source: add.c, reference: add.py, sizes: {n: 50}, arguments: [n, at, y, step], "
        "operands: {at: {shape: [n], dtype: int32}, y: {shape: [n], role: updated}, step: {dtype: int32, default: 2}}, "
        "parameters: {flaw: {values: [1, 0], default: 0}}}"
    )
    output = autotune("tune", "add.yaml")
    assert "2 (1 failed)" in output and "float32: flaw=0" in output and "1 failed: wrong result: y[0] is" in output
    y = np.ones(2, "float32")
    assert at.kernel("add.yaml")(np.array([4, 9], "int32"), y) is y and y.tolist() == [5, 7]


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        (
            "transpose.c",
            "a[i * cols + j]",
            "b[i]",
            r"does not compile: transpose\.c:6:\d+: error: .b. was not declared",
        ),
        ("transpose.c", "j < cols;", "j < cols - 1;", "4 of 4: wrong result"),
        ("reference.py", "a.T", "a", r"returns out with shape \(40, 70\)"),
        ("reference.py", "a.T", "a.missing", "transpose failed: AttributeError"),
        ("reference.py", "transpose(a:", "transpose(b:", "takes `b`"),
        ("reference.py", "def transpose", "def other", "no function called transpose"),
        ("reference.py", "return a.T", "return (", "cannot be run: SyntaxError"),
        ("transpose.yaml", "[cols, rows]", "[cols, depth]", "`depth` is unknown"),
        ("transpose.yaml", ", role: output", "", "nothing to check"),
        ("transpose.yaml", "tile_j: {", "nvml_pwr_limit: {", "never set"),
        (
            "transpose.yaml",
            "parameters:",
            "parameters:\n  idle: {values: [1, 2], default: 1}",
            "parameters.idle: neither",
        ),
        ("transpose.c", "void", "#undef tile_i\n#define tile_i 5\nvoid", "the source defines tile_i itself"),
        ("transpose.yaml", "dtypes:", f"terms: {{t0: rows, {SQUARES}}}\ndtypes:", "more than the limit of 1e"),
        ("transpose.yaml", "dtypes:", "restrictions: [tile_i < 0]\ndtypes:", "none is legal"),
    ],
    ids=lambda text: text[:24],
)
def test_mistakes_name_their_cause_and_store_nothing(autotune, starter, file, old, new, message):
    starter.edit(file, old, new)
    assert re.search(message, autotune("tune", starter.c, fails=True))
    assert not DATABASE.exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--objective", "energy"], "there is no sensor"),
        (["--objective", "joules"], "objective: Input should be 'time', 'energy' or 'edp'"),
        (["--strategy", "eatss"], "cannot tune a kernel in C"),
        (["--size", "depth=3"], "no size `depth`"),
        (["--size", "rows=0"], "greater than or equal to 1"),
        (["--size", "64"], "a name and a number"),
        (["--dtype", "float64"], "runs only in float32"),
    ],
)
def test_bad_options(autotune, starter, arguments, message):
    assert message in autotune("tune", starter.c, *arguments, fails=True)


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("smooth.yaml", "u[i+1][j]", "u[i*j][j]", r"`u\[i \* j\]\[j\]` is not affine"),
        ("smooth.yaml", "u[i+1][j]", "u[rows[i]][j]", r"not affine, because of `rows\[i\]`"),
        ("smooth.yaml", "u[i+1][j]", "u[i+99999][j]", "unsatisfiable: .* the cached arrays fit"),
        ("smooth.cu", "/ 2;", "/ two;", r"does not compile: .*smooth\.cu.7.*two"),
    ],
)
def test_the_solvers_and_the_compilers_refusals(autotune, starter, tuner, file, old, new, message):
    starter.edit(file, old, new)
    assert re.search(message, autotune("tune", starter.cuda, "--strategy", "eatss", fails=True))


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("*(volatile int*)0 = 1", "ends its process with SIGSEGV"),
        ("__builtin_exit(0)", "ends its process with exit status 0"),
    ],
)
def test_a_crash_in_c_costs_one_configuration(autotune, starter, monkeypatch, fault, cause):
    monkeypatch.setattr(
        supervisor, "listen", lambda each, listen=supervisor.listen: (faulthandler.disable(), listen(each))
    )
    starter.edit("transpose.c", "int cols) {", f"int cols) {{ if (tile_i + tile_j == 16) {fault};")
    assert f"1 failed: {cause}" in autotune("tune", starter.c)


def test_c_with_vector_types_gets_aligned_arrays(autotune, starter):
    check = (
        "typedef float wide __attribute__((vector_size(64)));\n    if (((long)a | (long)out) % sizeof(wide)) return;"
    )
    starter.edit("transpose.c", "int cols) {", f"int cols) {{\n    {check}")
    assert "failed" not in autotune("tune", starter.c)
    transpose, room = at.kernel(starter.c), np.arange(60, dtype="float32")
    for first in range(0, 16, 4):
        a = room[first : first + 40].reshape(5, 8)
        np.testing.assert_array_equal(transpose(a), a.T)
