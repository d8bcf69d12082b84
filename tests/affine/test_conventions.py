"""Kernels that were written for Kernel Tuner, and tune as they are."""

import re

import numpy as np
import pytest
from cuda.bindings import driver as bindings

import autotune_lib as at
from autotune_lib.gpu import compiler
from autotune_lib.runtime import array_planner
from autotune_lib.specs.sources import read_options

DOUBLE = "def k(x): return 2 * x"
VECTORS = {"sizes": {"n": 100}, "operands": {"y": {"shape": ["n"], "role": "output"}, "x": {"shape": ["n"]}}}
ONE_EACH = VECTORS | {
    "parameters": {"block_size_x": [32, 64]},
    "launch": {"threads": "block_size_x", "blocks": "ceil(n / block_size_x)"},
}
X = np.arange(70, dtype="float32")


def doubling(factor="2", before=""):
    return f"""{before}
__global__ void k(float* y, const float* x, int n) {{
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = ({factor}) * x[i];
}}"""


def check(project, put, trials=2):
    """It tunes with no failure, its winner is right, and NVRTC takes it too."""
    assert "failed" not in project.tune() and len(project.trials()) == trials
    np.testing.assert_array_equal(at.kernel(project.spec)(x=put(X, "float32")).get(), 2 * X)
    assert project.compiled_for_hopper()


def test_the_launch_s_macros_and_a_block_that_is_a_number(project, put):
    source = """
#ifndef kernel_tuner
#define step 0
#endif
__global__ void k(float* y, const float* x, int n) {
    static_assert(block_size_x == 32 && block_size_y == 2 && block_size_z == 1 && grid_size_y == 1, "");
    const int first = (blockIdx.x * block_size_y + threadIdx.y) * block_size_x + threadIdx.x;
    for (int i = first; i < n; i += grid_size_x * 64) y[i] = 2 * x[i] + 0 * step;
}"""
    project.write(source, DOUBLE, **VECTORS, parameters={"step": [1, 2]}, launch={"threads": [32, 2], "blocks": "step"})
    check(project, put)


def test_a_source_keeps_its_own_use_of_those_names(project, put):
    own = "typedef double value_t;\nconstexpr int grid_size_x = 1, block_size_y = 2;"
    check(project.write(doubling("value_t(grid_size_x * block_size_y)", own), DOUBLE, **ONE_EACH), put)


def test_an_unroll_factor_gives_the_machine_code_that_kernel_tuner_s_source_does(project):
    from kernel_tuner.util import prepare_kernel_string

    source = """extern "C" __global__ void k(float* y, const float* x, int n) {
    #pragma unroll loop_unroll_factor_0
    for (int i = threadIdx.x; i < n; i += 32) y[i] = 2 * x[i];
}"""
    launch = {"threads": 32, "blocks": 1}
    project.write(source, DOUBLE, **VECTORS, parameters={"loop_unroll_factor_0": [0, 1, 8]}, launch=launch)
    codes = set()
    for given in ({"loop_unroll_factor_0": factor} for factor in (0, 1, 8)):
        _, theirs = prepare_kernel_string("k", source, given, (1, 1, 1), (32, 1, 1), list("xyz"), "CUDA", given)
        expected = compiler.compiled(theirs, "k", "sm_90")[0]
        ((ours, _),) = project.compiled_for_hopper(**given)
        assert instructions(ours) == instructions(expected)
        codes.add(instructions(ours))
    assert len(codes) == 3


def instructions(cubin):
    """The one executable section of an ELF file."""
    table, count = int.from_bytes(cubin[40:48], "little"), int.from_bytes(cubin[60:62], "little")
    sections = np.frombuffer(cubin, "<u8", 8 * count, table).reshape(count, 8)
    ((start, size),) = sections[sections[:, 1] & 4 != 0, 3:5].tolist()
    return cubin[start : start + size]


def test_a_template_in_a_namespace_with_parameters_of_every_type(project, put):
    source = """namespace mine {
template <typename T, typename Sum, int threads, bool backwards> __global__ void twice(T* y, const T* x, int n) {
    const int place = blockIdx.x * threads + threadIdx.x, i = backwards ? n - 1 - place : place;
    if (place < n) y[i] = Sum(scale) * x[i] / Sum(scale / 2);
}}"""
    fields = ONE_EACH | {"kernel": "mine::twice<value_t, sum_type, block_size_x, reverse>"}
    fields["parameters"] = {
        "block_size_x": "range(32, 65, 32)",
        "sum_type": {"values": ["float", "double", "unsigned long long"], "default": "double"},
        "reverse": [False, True],
        "scale": [0.5, 4.0],
    }
    restrictions = [
        "sum_type in ['float', 'double'] or scale > 1",
        "not reverse or block_size_x not in (64,)",
        "scale > 1 or reverse",
    ]
    project.write(source, DOUBLE, **fields, restrictions=restrictions)
    assert at.kernel(project.spec).explain(x=put(X, "float32")).parameters["sum_type"] == "double"
    check(project, put, trials=11)
    assert {tuple(map(type, trial["parameters"].values())) for trial in project.trials()} == {(int, str, bool, float)}
    assert at.kernel(project.spec).explain(x=put(np.ones(100), "float32")).basis == "record"


@pytest.fixture
def filtering(project):
    source = """__constant__ float d_weights[8];
__global__ void k(float* y, const float* x, int n, int taps) {
    const int i = blockIdx.x * block_size_x + threadIdx.x;
    float sum = 0;
    for (int t = 0; t < taps && i < n; t++) sum += x[i + t] * d_weights[t];
    if (i < n) y[i] = sum;
}"""
    operands = {"y": {"shape": "n", "role": "output"}, "x": {"shape": "n + taps - 1"}}
    operands["weights"] = {"shape": "taps", "constant": "d_weights"}
    fields = ONE_EACH | {"operands": operands, "sizes": {"n": 100, "taps": 3}}
    return project.write(source, "def k(x, weights): return np.correlate(x, weights)", **fields)


def test_constant_memory_is_filled_for_each_call(filtering, put):
    assert "failed" not in filtering.tune()
    kernel = at.kernel(filtering.spec)
    for weights in ([1, 2, 3], [0, -1, 5], [4]):
        found = kernel(x=put(X, "float32"), weights=put(weights, "float32"))
        np.testing.assert_array_equal(found.get(), np.correlate(X, weights))
    assert filtering.compiled_for_hopper()[0][1][1] == b"d_weights"
    assert "d_weights is too small for weights" in filtering.tune("--size", "taps=9", fails=True)


@pytest.mark.gpu
def test_streams_do_not_share_constant_memory(filtering, device):
    xp, kernel = device.xp, at.kernel(filtering.spec)
    x, streams = xp.ones(2**24, "float32"), [xp.cuda.Stream(non_blocking=True) for _ in range(4)]
    weights, results = [xp.full(8, turn, "float32") for turn in range(40)], []
    device.synchronize()
    for turn, each in enumerate(weights):
        with streams[turn % 4]:
            results.append(kernel(x=x, weights=each))
    device.synchronize()
    assert all((result == 8 * turn).all() for turn, result in enumerate(results))


@pytest.mark.gpu
def test_many_sizes_load_a_bounded_number_of_modules(filtering, device, monkeypatch):
    loads, load = [], bindings.cuModuleLoad
    monkeypatch.setattr(bindings, "cuModuleLoad", lambda path: loads.append(path) or load(path))
    monkeypatch.setattr(array_planner, "_MOST_PLANS", 4)
    xp, kernel = device.xp, at.kernel(filtering.spec)
    for n in range(3, 63):
        assert (kernel(x=xp.ones(n, "float32"), weights=xp.full(3, n, "float32")) == 3 * n).all()
    assert 0 < len(loads) < 20


def test_includes_are_resolved_by_the_compiler(project, put, tmp_path):
    before = """#ifdef NEVER
#include "absent.h"
#include "one.h"
#endif
/*
#include "parts/terms.h" */
#  include "one.h"
#include "one.h" /* again,
   to no effect */
#include <far.h>
#define HEADER "named.h"
#include HEADER
constexpr int total = 0
#include "parts/terms.h"
#include "parts/terms.h"
;"""
    files = {
        "one.h": "#pragma once\nconstexpr int one = 1;",
        "named.h": "constexpr int none = 0;",
        "parts/terms.h": '#include "term.h"',
        "parts/term.h": "+ one",
        "../other folder/far.h": "constexpr int far = GIVEN;",
    }
    (tmp_path / "one.h").write_text("#error the working folder is not searched")
    options = ["-I../other folder", "-D GIVEN=1 -O3", "-std=c++14", "-arch=sm_52"]
    check(
        project.write(doubling("total * far + none", before), DOUBLE, files, **ONE_EACH, compiler_options=options), put
    )
    for name, text, factor in (("parts/term.h", "+ 2", 4), ("named.h", "constexpr int none = 1;", 5)):
        (project.folder / name).write_text(text)
        kernel = at.kernel(project.spec)
        assert "edited" in kernel.explain(x=put(X, "float32")).why
        np.testing.assert_array_equal(kernel(x=put(X, "float32")).get(), factor * X)


@pytest.mark.parametrize(
    ("typed", "words"),
    [
        (["-Xcompiler", "-Wall", "--use_fast_math", "-O3"], ["--use_fast_math"]),
        (
            ["-Xptxas -O1", "-maxrregcount 64", "-gencode arch=compute_70,code=sm_70"],
            ["-Xptxas=-O1", "-maxrregcount=64"],
        ),
        (['-DTEXT="a b"', "-DA=1 -DB=2"], ['-DTEXT="a b"', "-DA=1", "-DB=2"]),
    ],
)
def test_nvcc_s_options_suit_nvrtc(typed, words, tmp_path):
    assert list(read_options(typed, tmp_path / "k.yaml", is_c=False).words) == words
    assert compiler.compiled("__global__ void k() {}", "k", "sm_90", build=compiler.Build(("k",), tuple(words)))[1] == [
        b"_Z1kv"
    ]


def test_options_reach_the_compiler(project):
    codes = []
    for options in ([], ["--use_fast_math"]):
        project.write(doubling("1 / x[0]"), DOUBLE, **ONE_EACH, compiler_options=options)
        codes.append(instructions(project.compiled_for_hopper()[0][0]))
    assert len(codes[1]) < len(codes[0])


SUMS = """__global__ void k(float* sums, const float* x, int n) {
    float sum = 0;
    for (int i = blockIdx.x * 32 + threadIdx.x; i < n; i += blocks * 32) sum += x[i];
    for (int distance = 16; distance; distance /= 2) sum += __shfl_down_sync(0xffffffff, sum, distance);
    if (!threadIdx.x) sums[blockIdx.x] = sum;
}"""
SUMMING = {"sizes": {"n": 500}, "parameters": {"blocks": [2, 3, 5]}, "launch": {"threads": 32, "blocks": "blocks"}}


@pytest.mark.parametrize(
    ("reference", "compare"),
    [
        ("def k(x): return x.sum()", "sum"),
        (None, "sum"),
        ("def k(x, blocks): return np.bincount(np.arange(len(x)) // 32 % blocks, x, blocks)", "elements"),
    ],
)
def test_one_partial_sum_for_each_block(project, put, reference, compare):
    operands = {"sums": {"shape": "blocks", "role": "output", "compare": compare}, "x": {"shape": "n"}}
    source = SUMS.replace("= sum;", "= sum + (blocks == 5);")
    assert "3 (1 failed)" in project.write(source, reference, **SUMMING, operands=operands).tune()
    kernel, x = at.kernel(project.spec), put(X, "float32")
    sums = kernel(x=x).get()
    assert sums.shape == (kernel.explain(x=x).parameters["blocks"],) and sums.sum() == X.sum()
    assert not reference or kernel(x=X).sum() == X.sum()
    with pytest.raises(ValueError, match=r"sums has shape \(9,\)"):
        kernel(put(np.ones(9), "float32"), x)


def test_two_launches_in_turn(project, put):
    launches = [
        {"threads": 32, "blocks": "blocks", "arguments": ["partial", "x", "n"]},
        {"threads": 32, "blocks": 1, "arguments": ["total", "partial", "blocks"], "defines": {"blocks": 1}},
    ]
    operands = {"x": {"shape": "n"}, "total": {"shape": 1, "role": "output"}}
    fields = SUMMING | {"launch": launches, "operands": operands, "workspace": {"partial": "4 * blocks"}}
    assert "failed" not in project.write(SUMS, "def k(x): return x.sum()", **fields).tune()
    assert at.kernel(project.spec)(put(X, "float32")).get().tolist() == [X.sum()]
    assert len(project.compiled_for_hopper()) == 2


@pytest.mark.parametrize(
    ("factor", "fields", "defines"),
    [
        ("4 * p", {"parameters": {"p": [1.5, 2.5]}}, {"p": 0.5}),
        ("4 * p", {"parameters": {"p": [3, 6]}}, {"p": "p / 6"}),
        ("4 / p * 1.5", {"parameters": {"p": [1.5, 2.5]}}, {"p": 3}),
        ("q + 0 * p", {"parameters": {"p": [5, 6]}, "terms": {"q": "p - 1"}, "constants": ["q"]}, {"p": 3}),
        ("2 * blockDim.x / (32.0 * p)", {"parameters": {"p": [1, 2]}}, {"p": 3}),
    ],
)
def test_a_launch_s_own_value_holds_in_all_that_follows_from_it(project, put, factor, fields, defines):
    launch = {"threads": "32 * ceil(p)", "blocks": "ceil(n / 32)", "defines": defines}
    project.write(doubling(factor), DOUBLE, **VECTORS, **fields, launch=launch)
    np.testing.assert_allclose(at.kernel(project.spec)(x=put(X, "float32")).get(), 2 * X, rtol=1e-6)


@pytest.mark.parametrize("suffix", ["cu", "cpp"])
def test_launches_share_global_variables(project, put, suffix):
    source = """__device__ float factor;
template <int times> __global__ void first(const float* x) { factor = times * x[0] / x[0]; }
__global__ void second(float* y, const float* x, int n) {
    for (int i = 0; i < n; i++) y[i] = factor * 2 / times_ * x[i];
}"""
    geometry = {"threads": 1, "blocks": 1} if suffix == "cu" else {}
    launches = [geometry | {"kernel": "first<times_>", "arguments": ["x"]}, geometry | {"kernel": "second"}]
    source = source if suffix == "cu" else re.sub(r"__\w+__", "", source)
    project.write(source, DOUBLE, suffix=suffix, **VECTORS, parameters={"times_": [1, 4]}, launch=launches)
    assert "failed" not in project.tune()
    found = (
        at.kernel(project.spec)(x=put(X + 1, "float32")).get() if suffix == "cu" else at.kernel(project.spec)(x=X + 1)
    )
    np.testing.assert_array_equal(found, 2 * X + 2)


@pytest.mark.parametrize(
    ("source", "fields", "message"),
    [
        (doubling().replace("int n)", "int n, int more)"), {}, "k does not take the spec's arguments: y, x, n"),
        (doubling(), {"arguments": ["n", "y", "x"]}, "does not take the spec's arguments: n, y, x"),
        (doubling(before='#include "absent.h"'), {}, r"does not compile: .*k\.cu.*absent\.h"),
        (doubling(), {"kernel": "other<float>"}, "has no kernel called other"),
        (doubling(), {"kernel": "k<1>; int evil"}, "kernel: String should match"),
        (doubling(), {"compiler_options": "-include x.h"}, "use #include"),
        (doubling(), {"compiler_options": "-O2 /lib/helper.c"}, "helper.c would go unseen"),
        (doubling(), {"compiler_options": ["libhelper.a"]}, "libhelper.a would go unseen"),
        (doubling(), {"launch": {"threads": 32}}, "with `threads` and `blocks`"),
        (doubling(), {"arguments": ["y", "x", "n * 2 ** 40"]}, "which is not an int"),
    ],
    ids=range(10),
)
def test_mistakes_name_their_cause(project, source, fields, message):
    assert re.search(message, project.write(source, DOUBLE, **ONE_EACH | fields).tune(fails=True))


def test_blocks_with_too_many_threads_are_no_part_of_the_space(project):
    fields = ONE_EACH | {"parameters": {"block_size_x": [2048, 32, 64]}}
    assert "failed" not in project.write(doubling(), DOUBLE, **fields).tune() and len(project.trials()) == 2
