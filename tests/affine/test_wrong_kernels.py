"""No parameters that gave a wrong result win, run, or spoil the trials of others."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import autotune_lib as at
from autotune_lib import paths
from autotune_lib.database import store
from autotune_lib.gpu.compiler import Build
from autotune_lib.gpu.host import Host

DATABASE = paths.DEFAULT_RESULTS / paths.DATABASE_NAME
X = np.array([1, 2, 3], "float32")


def write_twice(folder, first, values, default, before=""):
    """A kernel that doubles its input, after the statement `first`."""
    (folder := Path(folder)).mkdir(exist_ok=True)
    (folder / "twice.c").write_text(
        f"{before}\nvoid twice(value_t* x, value_t* y, int n) {{\n{first}\n"
        "for (int i = 0; i < n; i++) y[i] = 2 * x[i]; }"
    )
    (folder / "twice.py").write_text("def twice(x): return 2 * x")
    (spec := folder / "twice.yaml").write_text(
        "{version: 1, name: twice, source: twice.c, reference: twice.py, dtypes: [float32], sizes: {n: 50}, "
        f"operands: {{x: {{shape: [n]}}, y: {{shape: [n], role: output}}}}, "
        f"parameters: {{method: {{values: {values}, default: {default}}}}}}}"
    )
    return spec.resolve()


def test_the_preprocessor_sees_a_parameter(autotune):
    spec = write_twice("a", "#if method == 1\nn--;\n#endif", [1], 1)
    assert "1 of 1: wrong result: y[49] is nan, where" in autotune("tune", spec, fails=True)


def test_a_fallback_in_the_source_gives_way(autotune):
    spec = write_twice("a", "if (method != 128) return;", [64, 128], 128, "#ifndef method\n#define method 32\n#endif")
    assert "2 (1 failed)" in autotune("tune", spec)
    assert at.kernel(spec).explain(X).parameters == {"method": 128}


def test_a_cuda_source_sees_the_macros_too(autotune, starter, tuner):
    starter.edit("smooth.cu", 'extern "C"', '#if tile_j != 128\n#error narrow\n#endif\nextern "C"')
    autotune("tune", starter.cuda, "--dtype", "float32")
    assert {record.parameters["tile_j"] for record in store.read_all(DATABASE)} == {128}


def test_one_that_writes_to_its_input_fails_alone(autotune):
    output = autotune("tune", write_twice("a", "if (method == 0) x[7] = 9;", [0, 1, 2, 3], 1))
    assert "4 (1 failed)" in output and "changes its input x[7] from" in output


def test_two_specs_with_one_name_keep_their_own_records(autotune):
    specs = [write_twice(f"s{right}", f"if (method != {right}) return;", [0, 1], right) for right in (0, 1)]
    for spec in specs:
        autotune("tune", spec)
    assert len(store.read_all(DATABASE)) == 2
    for right, spec in enumerate(specs):
        for x in (X, np.ones(50, "float32")):
            assert at.kernel(spec).explain(x).parameters == {"method": right}
            np.testing.assert_array_equal(at.kernel(spec)(x), 2 * x)
    moved = Path(shutil.move("s1", "elsewhere"), "twice.yaml")
    assert at.kernel(moved).explain(np.ones(50, "float32")).basis == "record"


def test_a_record_from_before_an_edit_is_no_hint_once_found_wrong(autotune):
    autotune("tune", write_twice("a", "if (method != 0) return;", [0, 1], 0), "--size", "n=3")
    autotune("tune", spec := write_twice("a", "if (method != 1) return;", [0, 1], 1))
    assert at.kernel(spec)(X).tolist() == [2, 4, 6]


@pytest.mark.parametrize("strategy", ["brute_force", "hierarchical"])
@pytest.mark.parametrize("place", ["another folder", "another machine"])
def test_a_wrong_default_fails_the_tuning_and_never_runs(autotune, monkeypatch, tmp_path, strategy, place):
    spec = write_twice("a", "if (method == 1) return;", [0, 1], 1)
    assert "the default, method=1, gives a wrong result" in autotune("tune", spec, "--strategy", strategy, fails=True)
    assert at.kernel(spec)(X).tolist() == [2, 4, 6]
    if place == "another folder":
        monkeypatch.chdir("a")
    else:
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "other cache"))
    with at.options(deterministic=place == "another machine"), pytest.raises(ValueError, match="gives wrong results"):
        at.kernel(spec)(X)


def test_a_damaged_binary_is_named_and_compiled_again():
    unit, answer = ("void seven(long** out) { **out = 7; }", "seven", Build(languages=("c",))), np.zeros(1, "int64")
    Host().compile(*unit)
    (binary,) = paths.cache_folder().rglob("*.so")
    start = binary.read_bytes()[:2000]
    binary.unlink()  # this process has it mapped
    binary.write_bytes(start)
    with pytest.warns(UserWarning, match=f"{binary.name} is damaged"):
        Host().compile(*unit)(np.uint64(answer.ctypes.data).tobytes())
    assert answer == 7 and len(binary.read_bytes()) > len(start)
