"""Every kernel compiles for Ampere and Hopper. NVRTC needs no driver."""

import dataclasses
import re

import numpy as np
import pytest

import autotune_lib as at
from autotune_lib.generators.messages import kernels as messages
from autotune_lib.generators.messages.terms import gradients_of
from autotune_lib.gpu import compiler
from autotune_lib.ops.solvers import SOLVERS
from autotune_lib.programs import coo_to_csr, diagonal, features, grouping, listing, stored_values, symmetry
from autotune_lib.programs.builders import combining_source
from autotune_lib.programs.overlap import waiting_source
from autotune_lib.programs.setup_kernels import setup_source
from autotune_lib.solvers import operator_launches
from autotune_lib.specs.registry import catalogue
from tests.emulation.device import DeviceArray
from tests.kernels.configurations import BASIC, covering, space_of
from tests.solvers.systems import poisson

ARCHITECTURES = pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])


def check(source, name, architecture):
    assert name.encode() in compiler.compiled(source, name, architecture)[0]


@pytest.mark.parametrize("name", BASIC)
def test_compiles(name):
    for dtype, weighted, configuration in covering(name):
        space = space_of(catalogue()[name], dtype, weighted, width=8 * configuration.get("lanes", 1))
        check(space.source(configuration), name, "sm_80")
    check(space.source(configuration), name, "sm_90")


@pytest.mark.parametrize(
    "name", [name for name in catalogue() if name.startswith(("sddmm", "softmax", "spmm")) and name != "spmm_panels"]
)
def test_compiles_as_a_stage_of_a_pipeline_in_a_half_type(name):
    space = space_of(catalogue()[name], "float16", False, width=64)
    flags = dict.fromkeys(("inner", "given", "biased", "many_heads", "permuted"), True)
    space = dataclasses.replace(space, variables={**space.variables, **flags})
    check(space.source(space.default()), name, "sm_90")


@pytest.mark.parametrize("name", [name for name in catalogue() if name.startswith("spmv")])
@pytest.mark.parametrize(("stored_bytes", "inner_products"), [(1, 1), (4, 2)])
def test_compiles_for_a_solver_and_narrow_values(name, stored_bytes, inner_products):
    space = space_of(catalogue()[name], "float64", True, stored_bytes=stored_bytes, node_unknowns=3)
    space = dataclasses.replace(space, variables={**space.variables, "inner_products": inner_products})
    check(space.source(space.default()), name, "sm_90")


@pytest.mark.parametrize("name", SOLVERS)
@pytest.mark.parametrize(("dtype", "word", "width"), [("float64", "jacobi", 1), ("float32", "preconditioned", 8)])
def test_the_solvers_compile(name, dtype, word, width):
    space = space_of(catalogue()[name], dtype, False, width)
    space = dataclasses.replace(space, variables={**space.variables, word: True})
    check(space.source(space.default({"block_size": 256 if name == "gmres" else 1024})), name, "sm_80")


@ARCHITECTURES
def test_the_setup_kernels_compile(architecture):
    variants = [coo_to_csr.declarations("int64", "float32", False), coo_to_csr.declarations("int32", "float64", True)]
    for name, declarations in [
        ("features", features.DECLARATIONS),
        ("group_edges", grouping.DECLARATIONS),
        *((name, "") for name in ("quick_tasks", "quick_segments", "fill_inputs", "vote", "restore")),
        ("multiply_sparse", ""),
        ("find_symmetry", symmetry.declarations(8)),
        ("between_products", operator_launches.declarations("float64", "float32")),
        ("add_diagonal", diagonal.declarations("float32")),
        *(("store_values", stored_values.declarations(*sizes)) for sizes in [(8, 1, 4), (8, 4, 8), (4, 4, 4)]),
        ("list_entries", listing.declarations("float16")),
        *((name, v) for name in ("arrange", "copy_csr") for v in variants),
    ]:
        check(setup_source(name, declarations), name, architecture)


SQUARE = 'extern "C" __global__ void square(float* x) { *x *= *x; }'


def test_subnormal_floats_are_not_flushed():
    code = compiler.compiled(SQUARE, "square", "compute_80")[0]
    assert b"mul.f32" in code and b"ftz" not in code


def test_a_damaged_binary_is_compiled_again(tmp_path):
    binary = (path := compiler.cached_binary(tmp_path, SQUARE, "square", "sm_90").path).read_bytes()
    path.write_bytes(binary[:100])
    with pytest.warns(UserWarning, match=f"{path.name} is damaged"):
        assert compiler.cached_binary(tmp_path, SQUARE, "square", "sm_90").path.read_bytes() == binary


def test_a_gpu_that_is_newer_than_the_compiler_gets_ptx():
    assert (compiler.target_for(90), compiler.target_for(990)[:8]) == ("sm_90", "compute_")


def test_an_error_names_its_line():
    with pytest.raises(compiler.CompileError, match=r"square does not compile: square.cu\(2\): error"):
        compiler.compiled(SQUARE + "\nnonsense", "square", "sm_90")


@pytest.mark.parametrize("name", [*(name for name in catalogue() if name.startswith(("spmv", "spmm"))), *SOLVERS])
def test_an_overlapping_kernel_touches_no_operand_before_it_has_waited(name):
    space = space_of(catalogue()[name], "float32", name.startswith("spm"), 32 if name.startswith("spmm") else 1)
    space = dataclasses.replace(space, variables={**space.variables, "inner_products": 1})
    code = compiler.compiled(waiting_source(space.source(space.default())), name, "compute_90")[0].decode()
    before, _, after = code.partition("griddepcontrol.wait")
    assert ".global" in after and ".nc." not in after
    of_its_task = 2 * ("tasks" in catalogue()[name].file.arguments and "hubs" in catalogue()[name].file.arguments)
    assert re.findall(r"\b(ld|st|atom|red)\.(?!param)", before) == ["ld"] * of_its_task


@pytest.mark.parametrize("name", [name for name in catalogue() if name.startswith("spmv")])
def test_the_combining_form_compiles(name):
    space = space_of(catalogue()[name], "float32", True)
    plain, source = space.source(space.default()), combining_source(space.source(space.default()))
    before, after = (compiler.compiled(each, name, "compute_90")[0].count(b".param .") for each in (plain, source))
    assert after == before + 3


def test_multigrids_formulas_compile(emulated):
    at.linalg.cg(poisson(20), DeviceArray(np.ones(400)), M="amg")
    formulas = [source for source in emulated.compiled if "void formula(" in source]
    assert len(formulas) > 30
    for source in formulas:
        check(source, "formula", "sm_90")


@ARCHITECTURES
@pytest.mark.parametrize(("reduce", "summed"), [(("sum", "sum"), 1), (("amax", "amin"), 1), ((), 1), ((), 8)])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_a_message_and_its_gradients_compile(dtype, reduce, summed, architecture):
    term = ("pow", ("+", ("*", 0, 1), ("/", 2, 3)), 4)
    for name in [
        "fabs",
        "exp",
        "expm1",
        "log",
        "log1p",
        "sqrt",
        "sin",
        "cos",
        "tanh",
        "erf",
        "sigmoid",
        "softplus",
        "as_half",
        "as_bfloat",
    ]:
        term = (name, term)
    terms = (term, gradients_of((term,), ("1.0",))[0])
    operands = [messages.Operand(place, dtype, (True, place != 1)) for place in (0, 1, 2, messages.EDGE)]
    operands.append(messages.Operand(messages.NUMBER))
    kernel = messages.Kernel(terms, (dtype,) * 2, tuple(operands), 3, (3, 8), 2, reduce, summed, dtype == "float64")
    check(messages.source_of(kernel), messages.NAME, architecture)
