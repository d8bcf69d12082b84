"""The types and shapes of a user's operands, and the check of results with no reference."""

import re
from typing import get_args

import numpy as np
import pytest

import autotune_lib as at
from autotune_lib.specs.array_file import OperandDtype

C_TYPES = {"float16": "_Float16", "float32": "float", "float64": "double", "bool": "bool"}
C_TYPES |= {"complex64": "float _Complex", "complex128": "double _Complex"}
NUMPYS = [dtype for dtype in get_args(OperandDtype) if dtype != "bfloat16"]


def scaling(project, dtype, suffix):
    kind = C_TYPES.get(dtype, f"__{dtype.upper()}_TYPE__")
    source = f"""typedef {kind} T;
{"__global__" * (suffix == "cu")} void k(const T* x, T* y, T factor, int n) {{
    for (int i = 0; i < n; i++) y[i] = flaw && i == 7 ? T(y[6] == T(0)) : T(factor * x[i]);
}}"""
    whole = {"fill": "1 + i % 5" if dtype != "bool" else 1} if "int" in dtype or dtype == "bool" else {}
    operands = {"x": {"shape": "n", **whole}, "y": {"shape": "n", "role": "output"}, "factor": {"default": 1}}
    operands = {name: each | {"dtype": dtype} for name, each in operands.items()}
    launch = {"launch": {"threads": 1, "blocks": 1}} if suffix == "cu" else {}
    fields = {"sizes": {"n": 9}, "operands": operands, "parameters": {"flaw": [0, 1]}, **launch}
    return project.write(source, "def k(x, factor): return factor * x", suffix=suffix, **fields)


@pytest.mark.parametrize("dtype", NUMPYS)
def test_every_dtype_in_c(project, dtype):
    assert "1 failed: wrong result: y[7" in scaling(project, dtype, "c").tune()
    kind = np.dtype(dtype).kind
    factor = {"c": 2 - 3j, "f": -2.5, "b": True}.get(kind) or (
        np.iinfo(dtype).max if kind == "u" else np.iinfo(dtype).min
    )
    x = np.array([1, 0, 1], dtype)
    found = at.kernel(project.spec)(x, factor=factor)
    assert found.dtype == dtype and found.tolist() == [factor, 0, factor]


@pytest.mark.parametrize(("dtype", "factor"), [("int16", -3), ("uint16", 40000), ("uint64", 2**63 + 1), ("bool", True)])
def test_whole_numbers_on_the_device(project, put, dtype, factor):
    source = scaling(project, dtype, "cu").folder / "k.cu"
    names = {"__INT16_TYPE__": "short", "__UINT16_TYPE__": "unsigned short", "__UINT64_TYPE__": "unsigned long long"}
    source.write_text(re.sub(r"__\w+_TYPE__", lambda match: names[match[0]], source.read_text()))
    assert "1 failed" in project.tune()
    kernel = at.kernel(project.spec)
    assert kernel(put([1, 0], dtype), factor=factor).get().tolist() == [factor, 0]
    with pytest.raises(ValueError, match="cannot hold"):
        kernel(put([1, 0], dtype), factor=2**64)


def test_bfloat16_is_checked_as_numbers_and_closely(project):
    source = "void k(const short* x, short* y, int n) { for (int i = 0; i < n; i++) y[i] = x[i] + step; }"
    operands = {"x": {"shape": "n", "dtype": "bfloat16"}, "y": {"shape": "n", "dtype": "bfloat16", "role": "output"}}
    fields = {"sizes": {"n": 50}, "operands": operands, "parameters": {"step": [128, 129, 160]}}
    project.write(source, "def k(x): return 2 * x", suffix="c", **fields).tune()
    assert ["failure" in trial for trial in project.trials()] == [False, False, True]


def test_sizes_come_from_any_side_that_tells_them_or_by_name(project):
    source = """void k(const int* starts, const float* image, float* out, int n, int h, int w) {
    for (int i = 0; i < n; i++) out[i] = (starts[i + 1] - starts[i]) * image[w * (h - 1)] + 0 * unused;
}"""
    operands = {"starts": {"shape": "n + 1", "dtype": "int32", "fill": "i * i"}, "image": {"shape": "h * w"}}
    operands["out"] = {"shape": "n", "role": "output"}
    reference = "def k(starts, image, w): return np.diff(starts) * image[-w]"
    fields = {"sizes": {"n": 5, "h": 3, "w": 4}, "operands": operands, "parameters": {"unused": [1, 2]}}
    assert "failed" not in project.write(source, reference, suffix="c", **fields).tune()
    kernel, starts, image = at.kernel(project.spec), np.array([0, 2, 7], "int32"), np.arange(6, dtype="float32")
    assert kernel(starts, image, w=2).tolist() == [8, 20] and kernel(starts, image, h=2).tolist() == [6, 15]
    for sizes, message in (({}, "pass h=... too"), ({"h": 2, "w": 2}, "image has shape"), ({"w": -1}, "a size is")):
        with pytest.raises(ValueError, match=message):
            kernel(starts, image, **sizes)


def unreferenced(project, body, role="output", **fields):
    source = f"void k(const float* x, float* y, int n) {{ for (int i = 0; i < n; i++) {{ {body} }} }}"
    operands = {"x": {"shape": "n"}, "y": {"shape": "n", "role": role}}
    return project.write(
        source, suffix="c", **{"sizes": {"n": 9}, "operands": operands, "parameters": {"way": [1, 2, 3]}} | fields
    )


def test_with_no_reference_the_default_is_the_measure(project):
    output = unreferenced(project, "y[i] = way < 3 ? x[i] * way / way : 0;").tune()
    assert "checked only against those of the default, way=1" in output and "1 failed: wrong result" in output
    assert at.kernel(project.spec)(np.ones(2, "float32")).tolist() == [1, 1]
    output = unreferenced(project, "y[i] = way < 3 ? x[i] * way / way : 0;", restrictions="way > 2").tune()
    assert "the default, way=3" in output and "failed" not in output


@pytest.mark.parametrize(
    ("body", "role", "message"),
    [
        (
            "if (i > way) y[i] = 1;",
            "output",
            "leaves y[0] unwritten. If it writes only a part of that array, that needs `role: updated`",
        ),
        ("if (i > 9 * way) y[i] = 1;", "updated", "the default changes no operand"),
        ("static_assert(way > 1); y[i] = way;", "output", "but the default, way=1, fails: does not compile"),
        ("if (way == 1) __builtin_exit(3); y[i] = 1;", "output", "way=1, fails: ends its process with exit status 3"),
    ],
)
def test_a_default_that_can_be_no_measure(project, body, role, message):
    assert message in unreferenced(project, body, role).tune(fails=True)
