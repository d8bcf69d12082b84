"""What tuning calls right and faster is so: tolerances, guard bands, operands that are updated, and noise."""

import itertools
import random
from types import SimpleNamespace

import numpy as np
import pytest

import autotune_lib as at
from autotune_lib import paths
from autotune_lib.database import store
from autotune_lib.gpu import host, timing
from autotune_lib.ops.guard_bands import Guarded

DATABASE = paths.DEFAULT_RESULTS / paths.DATABASE_NAME
VECTORS = {"x": {"shape": "n"}, "y": {"shape": "n", "role": "output"}}


def elementwise(project, value, reference, ways=(0, 1), **fields):
    source = f"""#include <math.h>
void k(const float* x, float* y, int n) {{ for (int i = 0; i < n; i++) y[i] = {value}; }}"""
    fields = {"sizes": {"n": 256}, "operands": VECTORS, "parameters": {"way": list(ways)}} | fields
    return project.write(source, reference and f"def k(x, n): return {reference}", suffix="c", **fields)


def failures(project):
    return [trial.get("failure") for trial in project.trials()]


@pytest.mark.parametrize("has_reference", [True, False])
@pytest.mark.parametrize(
    ("mask", "masked"), [("-1e9", "% 8 == 7"), ("3e38", "% 8 > 0"), ("1e5", "== 3"), ("-2e3", "% 32")]
)
def test_a_large_value_widens_no_other_tolerance(project, mask, masked, has_reference):
    reference = f"np.where(np.arange(n) {masked}, {mask}, 2 * x)" if has_reference else None
    elementwise(project, f"i {masked} ? {mask}f : (way ? 2.004f : 2) * x[i]", reference).tune()
    right, wrong = failures(project)
    assert not right and wrong.startswith("wrong result: y[0]")


@pytest.mark.parametrize("reference", ["np.where(np.arange(n) % 8 == 7, -np.inf, 2 * x)", None])
def test_only_the_same_infinity_matches_one(project, reference):
    value = "i % 8 < 7 ? 2 * x[i] : way < 2 ? -INFINITY : way == 2 ? INFINITY : -3e38f"
    elementwise(project, value, reference, ways=range(4)).tune()
    assert list(map(bool, failures(project))) == [False, False, True, True]


@pytest.mark.parametrize("has_reference", [True, False])
def test_a_small_update_must_not_be_skipped_or_doubled(project, has_reference):
    source = """void k(const float* f, float* u, int n) {
    for (int i = 0; i < n - (way == 2); i++)
        for (int part = 0; part < (way ? 50 : 1); part++) u[i] += (way ? 2e-6f : 1e-4f) * f[i];
    if (way == 3) u[7] += 1e-4f * f[7];
}"""
    operands = {"f": {"shape": "n"}, "u": {"shape": "n", "role": "updated"}}
    fields = {"sizes": {"n": 1000}, "operands": operands, "parameters": {"way": [0, 1, 2, 3]}}
    project.write(source, "def k(f, u): return u + 1e-4 * f" * has_reference, suffix="c", **fields).tune()
    assert list(map(bool, failures(project))) == [False, False, True, True]


def test_a_kernel_that_loses_digits_needs_a_tolerance_of_its_own(project):
    value = "i % 2 ? 1e4f * x[i] : way < 2 ? (1e4f * x[i] + x[i + 1]) - 1e4f * x[i] : 0"
    reference = "np.where(np.arange(n) % 2, 1e4 * x, np.roll(x, -1))"
    elementwise(project, value, reference, ways=range(3)).tune(fails=True)
    operands = VECTORS | {"y": VECTORS["y"] | {"atol": 0.01, "rtol": 1e-5}}
    assert "1 failed" in elementwise(project, value, reference, ways=range(3), operands=operands).tune()


def test_sums_in_any_order_are_right(project):
    source = """void k(const float* a, float* y, int n) {
    for (int row = 0; row < n; row++) {
        float parts[8] = {0}, sum = 0;
        for (int i = 0; i <= row * 8; i++) parts[i % ways] += a[row * n * 8 + i];
        for (int i = 0; i < ways; i++) sum += parts[i];
        y[row] = row % 16 == 5 ? -1e9f : sum;
    }
}"""
    reference = """def k(a, n):
    rows = np.arange(n)
    return np.where(rows % 16 == 5, -1e9, (a * (np.arange(8 * n) <= 8 * rows[:, None])).sum(1))"""
    operands = {"a": {"shape": ["n", "8 * n"]}, "y": VECTORS["y"]}
    fields = {"sizes": {"n": 500}, "operands": operands, "parameters": {"ways": [1, 8]}}
    assert "failed" not in project.write(source, reference, suffix="c", **fields).tune()


@pytest.mark.parametrize(
    ("statement", "place"),
    [
        ("y[n + 23] = 2 * x[n + 23]", "279 of y"),
        ("y[n] = x[n]", "256 of y"),
        ("y[-1] += 1", "-1 of y"),
        ("((float*)x)[n] = 0", "256 of x"),
        ("spare[16] = 1", "16 of spare"),
    ],
)
def test_a_write_out_of_bounds_fails(project, statement, place):
    source = f"""void k(const float* x, float* y, int n, char* spare) {{
    for (int i = 0; i < n; i++) y[i] = 2 * x[i];
    if (way == 1) {statement};
}}"""
    fields = {"sizes": {"n": 256}, "operands": VECTORS, "parameters": {"way": [0, 1, 2]}, "workspace": {"spare": 16}}
    project.write(source, "def k(x): return 2 * x", suffix="c", **fields).tune()
    assert [bool(each) and f"out of bounds, to element {place}" in each for each in failures(project)] == [0, 1, 0]
    assert sum(map(bool, failures(project))) == 1


def test_a_cuda_kernel_with_no_bounds_check_fails(project, put):
    source = """__global__ void k(const float* x, float* y, int n) {
    const int i = blockIdx.x * tile + threadIdx.x;
    y[i] = 2 * x[i];
}"""
    launch = {"threads": "tile", "blocks": "ceil(n / tile)"}
    fields = {"sizes": {"n": 1000}, "operands": VECTORS, "parameters": {"tile": [8, 64]}, "launch": launch}
    output = project.write(source, "def k(x): return 2 * x", **fields).tune()
    assert "1 failed: wrong result: it writes out of bounds, to element 1,000 of y" in output
    assert at.kernel(project.spec).explain(put(np.ones(1000), "float32")).parameters == {"tile": 8}


def test_bands_lie_between_strided_rows_too():
    banded = Guarded("out", np.ones((3, 8), "float32")[:, :5])
    assert banded.array.strides == (32, 4) and banded.array.all() and not banded.mistake()
    np.lib.stride_tricks.as_strided(banded.array, (3, 8))[1, 6] = 0
    assert "between the rows of out" in banded.mistake()


@pytest.mark.parametrize("suffix", ["c", "cu"])
def test_a_kernel_that_updates_in_place_only_ever_sees_its_inputs(project, suffix):
    source = f"""{"__global__" * (suffix == "cu")} void k(float* u, int n) {{
    if (u[0] != 1 || u[n - 1] != 1) {"*(volatile int*)8 = way" if suffix == "cu" else "__builtin_trap()"};
    for (int i = 0; i < n; i++) u[i] /= 1048576 + 0 * way;
}}"""
    launch = {"launch": {"threads": 1, "blocks": 1}} if suffix == "cu" else {}
    operands = {"u": {"shape": "n", "role": "updated", "fill": 1}}
    fields = {"sizes": {"n": 9}, "operands": operands, "parameters": {"way": [0, 1]}, **launch}
    assert "failed" not in project.write(source, "def k(u): return u / 2**20", suffix=suffix, **fields).tune()


def test_putting_back_is_no_part_of_the_time():
    costs = {}

    def graph_of(launch, count, stream):
        return SimpleNamespace(time_us=lambda: costs[launch])

    both = timing.InPlace(restore=lambda _: None, launch=lambda _: None)
    costs |= {both: 5000.0, both.restore: 2000.0}
    device = SimpleNamespace(gpu=SimpleNamespace(index=0), graph_of=graph_of)
    assert timing.time_us(device, [both], 0, timing.CAREFUL) == [3000]


@pytest.mark.usefixtures("emulated")  # so that the job is forked, with this test's timer
@pytest.mark.parametrize(("gain", "noise", "winner"), [(1, 0.3, 0), (1.01, 0, 0), (1.5, 0.1, 5)])
def test_a_gain_must_exceed_the_noise(project, monkeypatch, gain, noise, winner):
    draws, last = random.Random(1), np.zeros(1, "int32")

    def time_us(loop):
        loop._launch(0)
        return 20_000 / (gain if last[0] == 5 else 1) * draws.lognormvariate(0, noise)

    monkeypatch.setattr(host._Loop, "time_us", time_us)
    elementwise(project, f"(*(int*){last.ctypes.data} = way, 2 * x[i])", "2 * x", ways=range(6)).tune()
    (record,) = store.read_all(DATABASE)
    assert record.parameters == {"way": winner}
    assert record.default_us / record.time_us == pytest.approx(gain if winner else 1, rel=0.15 * bool(winner))


def test_long_launches_take_turns_too():
    order = []

    def graph_of(launch, count, stream):
        return SimpleNamespace(time_us=lambda: order.append(launch) or 1e6)

    device = SimpleNamespace(gpu=SimpleNamespace(index=0), graph_of=graph_of)
    timing.time_us(device, ["a", "b"], 0, timing.CAREFUL)
    assert order[-6:] == list(itertools.islice(itertools.cycle("ab"), 6))


def test_a_budget_needs_no_strategy(project):
    elementwise(project, "x[i] + 0 * way", "x", ways=range(9)).tune("--max-evaluations", 2)
    assert len(project.trials()) == 2


@pytest.mark.parametrize("strategy", ["brute_force", "hierarchical"])
def test_a_parameter_may_have_a_name_that_kernel_tuner_uses(project, strategy):
    parameters = {"times": [1, 2], "timestamp": [3], "energy": [4]}
    elementwise(project, "x[i] + 0 * (times + timestamp + energy)", "x", parameters=parameters)
    project.tune("--strategy", strategy)
    assert sorted(trial["parameters"]["times"] for trial in project.trials() if trial["time_us"]) == [1, 2]
