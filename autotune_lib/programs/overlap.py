"""Lets a kernel in a CUDA graph be launched while the one before it still runs, from Hopper on.

Its first instruction waits until that one has ended, so only the time of launching is hidden. The compiler may move a
load from read-only memory above that wait, so this form of a kernel has plain loads.
"""

import dataclasses
from functools import lru_cache

from autotune_lib import paths
from autotune_lib.programs.program import KernelNode, Program
from autotune_lib.specs.steps import Unit

_PLAIN_LOADS = "#define __restrict__\n#define __ldg(address) (*(address))\n"


@lru_cache(maxsize=256)
def waiting_source(source: str) -> str:
    """Inserts the wait at the kernel's start. A shipped source has one kernel, with no braces in its parameters."""
    body = source.index("{", source.rindex("__global__")) + 1
    waiting = (paths.HEADERS / "overlap.cuh").read_text("utf-8").replace("#pragma once", "")
    return f"{_PLAIN_LOADS}{waiting}{source[:body]} wait_for_earlier_launches();{source[body:]}"


def waiting_unit(program: Program) -> Unit | None:
    """Returns what `overlapped` compiles. None unless the program is one shipped kernel, on a GPU that can overlap."""
    kernel, *others = program.nodes
    if others or not (isinstance(kernel, KernelNode) and kernel.is_shipped and program.device.can_overlap):
        return None
    return kernel.unit._replace(source=waiting_source(kernel.unit.source))


def overlapped(program: Program) -> Program:
    """Returns the form of the program that overlaps the previous launch, or the program itself if it has none."""
    kernel, unit = program.nodes[0], waiting_unit(program)
    if not (unit and isinstance(kernel, KernelNode)):
        return program
    function = dataclasses.replace(program.device.compile(*unit), overlaps=True)
    return dataclasses.replace(program, nodes=[kernel._replace(unit=unit, function=function)], with_inner_products=None)
