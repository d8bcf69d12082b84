"""Lets a kernel be launched while the one before it still runs, from Hopper on.

It waits for that one's end before it reads an operand, so only the time of launching is hidden. The compiler may move a
load from read-only memory above that wait, so this form of a kernel has plain loads.
"""

import dataclasses
import re
from functools import lru_cache
from typing import Any

from autotune_lib import paths
from autotune_lib.gpu.device import Device
from autotune_lib.gpu.kernel import Function
from autotune_lib.matrix.dtypes import BYTES
from autotune_lib.ops.case import Case
from autotune_lib.programs.program import KernelNode, Program
from autotune_lib.specs.spec import Spec
from autotune_lib.specs.steps import Unit

_PLAIN_LOADS = "#define __restrict__\n#define __ldg(address) (*(address))\n"
_TASK = re.compile(r"const Team team\(tasks, [\w.]+\);")
_MOST_GATHERED_BYTES = 2**30  # a call that gathers more is too long for its launch to matter


def always_overlaps(device: Device, spec: Spec[Any], case: Case, nnz: int) -> bool:
    """Whether a kernel overlaps in every call, and not just in a solve. A small SpMM does, as cuSPARSE's does."""
    is_small = nnz * case.heads * case.width * BYTES[case.dtype] <= _MOST_GATHERED_BYTES
    return case.op == "spmm" and is_small and spec.is_shipped and device.can_overlap


@lru_cache(maxsize=256)
def waiting_source(source: str) -> str:
    """Inserts the wait at the kernel's start, or after it has read its task, which no launch changes.

    A shipped source has one kernel, with no braces in its parameters.
    """
    body = source.index("{", source.rindex("__global__")) + 1
    body = task.end() if (task := _TASK.search(source, body)) else body
    waiting = (paths.HEADERS / "overlap.cuh").read_text("utf-8").replace("#pragma once", "")
    return f"{_PLAIN_LOADS}{waiting}{source[:body]} wait_for_earlier_launches();{source[body:]}"


def with_wait(unit: Unit) -> Unit:
    return unit._replace(source=waiting_source(unit.source))


def function_of(device: Device, unit: Unit, overlaps: bool) -> Function:
    """Compiles a kernel. With `overlaps` its source must have the wait, and its launches overlap if the GPU can."""
    function = device.compile(*unit)
    return dataclasses.replace(function, overlaps=True) if overlaps and device.can_overlap else function


def waiting_unit(program: Program) -> Unit | None:
    """Returns what `overlapped` compiles. None unless the program is one shipped kernel that could begin to overlap."""
    kernel, *others = program.nodes
    if others or not (isinstance(kernel, KernelNode) and kernel.is_shipped and program.device.can_overlap):
        return None
    return None if kernel.function.overlaps else with_wait(kernel.unit)


def overlapped(program: Program) -> Program:
    """Returns the form of the program that overlaps the previous launch, or the program itself if it has none."""
    kernel, unit = program.nodes[0], waiting_unit(program)
    if not (unit and isinstance(kernel, KernelNode)):
        return program
    function = function_of(program.device, unit, overlaps=True)
    return dataclasses.replace(program, nodes=[kernel._replace(unit=unit, function=function)], with_inner_products=None)
