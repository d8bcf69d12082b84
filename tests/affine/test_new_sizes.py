"""Parameters serve only sizes and a source on which they have been checked, and many sizes take bounded memory."""

import gc
import subprocess
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import autotune_lib as at
from autotune_lib import paths
from autotune_lib.database import store
from autotune_lib.programs import parameter_check

DATABASE = paths.DEFAULT_RESULTS / paths.DATABASE_NAME
VECTORS = {"x": {"shape": "n"}, "y": {"shape": "n", "role": "output"}}
WHOLE_TILES, ALL, BEYOND = "n / tile * tile", "n", "(n + tile - 1) / tile * tile"


def doubling(project, end, reference="def k(x): return 2 * x", **fields):
    """Tiles of 1 are the default, and far slower."""
    source = f"""void k(const float* x, float* y, int n) {{
    for (volatile int wait = 0; wait < 300000 / tile; wait++);
    for (int i = 0; i < {end}; i++) y[i] = 2 * x[i];
}}"""
    fields = {"sizes": {"n": 1024}, "operands": VECTORS, "parameters": {"tile": [1, 64]}} | fields
    return project.write(source, reference, suffix="c", **fields)


def tile_for(project, n):
    kernel, x = at.kernel(project.spec), np.arange(n, dtype="float32")
    np.testing.assert_array_equal(kernel(x), 2 * x)
    return kernel.explain(x).parameters["tile"]


def picked(autotune, *sizes):
    """What the C header gives, with 0 for NULL."""
    autotune("db", "export", DATABASE, "-o", "tuned.h")
    calls = "".join(f'p = k_float32_pick(NULL, {n}); printf("%d ", p ? p->param_tile : 0);' for n in sizes)
    Path("main.c").write_text(
        f'#include <stdio.h>\n#include "tuned.h"\nint main(void) {{ const k_float32_parameters* p; {calls} }}'
    )
    subprocess.check_call(["gcc", "-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror", "main.c", "-o", "main"])
    return list(map(int, subprocess.check_output("./main").split()))


@pytest.mark.parametrize("end", [WHOLE_TILES, BEYOND])
@pytest.mark.parametrize("reference", ["def k(x): return 2 * x", None])
def test_a_hint_that_is_wrong_at_new_sizes_gives_way(project, end, reference):
    doubling(project, end, reference).tune()
    assert [tile_for(project, n) for n in (1024, 1000, 640)] == [64, 1, 64]
    assert "tile=64 is passed over" in at.kernel(project.spec).explain(np.ones(1000, "float32")).why


@pytest.mark.parametrize("end", ["n % tile ? *(volatile int*)8 : n", "(i %= n % tile ? 5 : n + 1, n)"])
def test_so_does_one_that_crashes_or_hangs(project, monkeypatch, end):
    monkeypatch.setattr(parameter_check, "_LEAST_PATIENCE_S", 0.5)
    doubling(project, f"({end})").tune()
    assert tile_for(project, 1000) == 1
    assert "crashes or hangs" in at.kernel(project.spec).explain(np.ones(1000, "float32")).why


def test_and_one_that_is_right_only_in_its_first_launch(project):
    source = """void k(const float* x, float* y, int n, float* sums) {
    for (volatile int wait = 0; wait < 300000 / tile; wait++);
    for (int i = 0; i < n / tile * tile; i++) sums[i] = 0;
    for (int i = 0; i < n; i++) y[i] = sums[i] += 2 * x[i];
}"""
    fields = {
        "sizes": {"n": 1024},
        "operands": VECTORS,
        "parameters": {"tile": [1, 64]},
        "workspace": {"sums": "4 * n"},
    }
    project.write(source, "def k(x): return 2 * x", suffix="c", **fields).tune()
    assert [tile_for(project, n) for n in (1000, 1000, 640)] == [1, 1, 64]


def test_a_hint_serves_where_the_default_is_the_wrong_one(project):
    doubling(project, "n - (tile == 1) * (n % 2)").tune()
    assert tile_for(project, 1001) == 64


def test_a_record_is_checked_again_after_an_edit_of_the_source(project):
    doubling(project, ALL).tune()
    doubling(project, "n - (tile == 64)")
    assert tile_for(project, 1024) == 1


def test_a_record_from_weaker_checks_is_checked_again(project):
    doubling(project, BEYOND).tune("--size", "n=1000")
    weakly = {"parameters": {"tile": 64}, "rejected": [], "passed_checks": ""}
    store.update(DATABASE, lambda records: [each.model_copy(update=weakly) for each in records])
    for rejection in (paths.cache_folder() / "rejected").glob("*/*"):
        rejection.unlink()
    assert tile_for(project, 1000) == 1


def test_sizes_at_which_nothing_is_right_are_refused(project):
    doubling(project, "n / 2 / tile * 2 * tile").tune()
    with pytest.raises(ValueError, match=r"no configuration of k is right for n=7\. tile=64 is passed over"):
        at.kernel(project.spec)(np.ones(7, "float32"))


def test_a_rejection_outlives_an_edit_of_the_reference_but_not_of_the_source(project):
    doubling(project, WHOLE_TILES).tune()
    project.tune("--size", "n=1000")
    doubling(project, WHOLE_TILES, "# twice\ndef k(x): return 2 * x")
    assert tile_for(project, 2048) == 1
    doubling(project, ALL).tune()
    assert tile_for(project, 2048) == 64


def test_a_rejection_by_a_wrong_reference_ends_when_the_same_sizes_pass(project):
    doubling(project, ALL, "def k(x): return 3 * x").tune(fails=True)
    doubling(project, ALL).tune()
    assert tile_for(project, 1000) == 64


def test_the_header_gives_only_what_is_legal(project, autotune):
    fields = {"terms": {"tiles": "n // tile"}, "restrictions": ["tiles * tile == n", "n <= 2 ** 12"]}
    doubling(project, WHOLE_TILES, **fields).tune()
    assert picked(autotune, 1024, 1000, 640, 8192) == [64, 0, 64, 0]
    project.tune("--size", "n=7")
    assert picked(autotune, 1024, 1000) == [64, 1]


def test_the_header_gives_nothing_that_was_rejected_at_any_size(project, autotune):
    doubling(project, WHOLE_TILES).tune()
    project.tune("--size", "n=7")
    assert picked(autotune, 1000, 1024) == [1, 1]


def test_workspaces_of_many_sizes_are_not_all_kept(project):
    source = "void k(const float* x, float* y, int n, float* spare) { spare[n] = y[0] = x[0] + 0 * way; }"
    operands = {"x": {"shape": "n"}, "y": {"shape": 1, "role": "output"}}
    fields = {"sizes": {"n": 9}, "operands": operands, "parameters": {"way": [0]}, "workspace": {"spare": "4e6 + n"}}
    kernel = at.kernel(project.write(source, suffix="c", **fields).spec)
    kernel(np.ones(1, "float32"))
    tracemalloc.start()
    try:
        assert all(kernel(np.full(n, n, "float32")) == n for n in [*range(2, 60), 2])
        most = tracemalloc.get_traced_memory()[1]
        del kernel
        gc.collect()
        assert most < 60e6 and tracemalloc.get_traced_memory()[0] < 2e6
    finally:
        tracemalloc.stop()
