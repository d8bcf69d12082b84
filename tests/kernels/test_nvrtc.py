"""Every kernel compiles for Ampere and Hopper. NVRTC needs no driver."""

import dataclasses

import pytest
from cuda.bindings import nvrtc

from autotune_lib.gpu.device import COMPILER_OPTIONS
from autotune_lib.ops import arranging, survey
from autotune_lib.ops.setup_kernels import setup_source
from autotune_lib.specs.spec import catalogue
from tests.kernels.configurations import covering, space_of

ARCHITECTURES = pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])


def check(source, name, architecture):
    options = [option.encode() for option in (*COMPILER_OPTIONS, f"--gpu-architecture={architecture}")]
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), name.encode(), 0, [], [])
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
    log = b" " * nvrtc.nvrtcGetProgramLogSize(program)[1]
    nvrtc.nvrtcGetProgramLog(program, log)
    assert not status, log.decode()
    nvrtc.nvrtcDestroyProgram(program)


@ARCHITECTURES
@pytest.mark.parametrize("name", catalogue())
def test_compiles(name, architecture):
    for dtype, weighted, configuration in covering(name):
        space = space_of(catalogue()[name], dtype, weighted, width=8 * configuration.get("lanes", 1))
        check(space.source(configuration), name, architecture)


@pytest.mark.parametrize("name", [name for name in catalogue() if name.startswith(("sddmm", "softmax", "spmm"))])
def test_compiles_as_a_stage_of_a_pipeline_in_a_half_type(name):
    space = space_of(catalogue()[name], "float16", False, width=64)
    flags = dict.fromkeys(("inner", "given", "biased", "many_heads", "permuted"), True)
    space = dataclasses.replace(space, facts={**space.facts, **flags})
    check(space.source(space.default()), name, "sm_90")


@ARCHITECTURES
def test_the_setup_kernels_compile(architecture):
    variants = [arranging.declarations("int64", "float32", False), arranging.declarations("int32", "float64", True)]
    for name, declarations in [
        ("survey", survey.DECLARATIONS),
        *((name, "") for name in ("quick_tasks", "copy_edges", "scatter")),
        *(("arrange", v) for v in variants),
    ]:
        check(setup_source(name, declarations), name, architecture)
