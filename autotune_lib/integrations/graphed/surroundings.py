"""What the code around an operation on padded tensors means for the padding."""

import ast
import inspect
import textwrap
from collections.abc import Collection
from functools import cache
from types import CodeType, FrameType
from typing import NamedTuple

from autotune_lib.integrations.graphed.lines import callers, is_library, module_of

_TAKING_SIZES = {"softmax", "scatter", "segment", "degree", "aggr_module", "aggregate", "propagate", "reduce"}


class Surroundings(NamedTuple):
    layer: FrameType | None  # the call of an accelerated layer that the operation is a part of
    is_recomputed: bool  # in a checkpoint, whose second run has no masked forms
    obstacle: str


@cache
def _only_passes_on(code: CodeType, name: str) -> bool:
    """Whether a function only hands this variable to PyG's functions, as the number of rows to give."""
    try:
        nodes = list(ast.walk(ast.parse(textwrap.dedent(inspect.getsource(code)))))
    except (OSError, SyntaxError):
        return False
    calls = (each for each in nodes if isinstance(each, ast.Call))
    known = (each for each in calls if ast.unparse(each.func).rpartition(".")[2] in _TAKING_SIZES)
    passed = {id(argument) for each in known for argument in (*each.args, *(word.value for word in each.keywords))}
    return all(id(each) in passed for each in nodes if isinstance(each, ast.Name) and each.id == name)


def _uses_a_size(frame: FrameType, capacities: Collection[int]) -> bool:
    """PyG hands the number of nodes to a layer's own methods, as `size_i` or `dim_size`."""
    names = frame.f_code.co_varnames[: frame.f_code.co_argcount]
    values = ((name, frame.f_locals.get(name)) for name in names)
    for name, value in values:
        sizes = value if isinstance(value, list | tuple) else [value]
        if any(type(each) is int and each in capacities for each in sizes) and not _only_passes_on(frame.f_code, name):
            return True
    return False


def surroundings(capacities: Collection[int]) -> Surroundings:
    layer, is_direct, is_recomputed, obstacle = None, True, False, ""
    for frame in callers():
        name, module = frame.f_code.co_name, module_of(frame)
        if is_direct and name == "on_kernels" and "edge_index" in frame.f_locals:
            layer = layer or frame
        is_direct = is_direct and is_library(frame.f_globals) and name != "_call_impl"
        is_recomputed |= module == "torch.utils.checkpoint"
        if module == "torch.autograd.function":
            obstacle = "runs in a function with its own backward pass"
        elif not is_library(frame.f_globals) and frame.f_back and is_library(frame.f_back.f_globals):
            obstacle = "uses the number of nodes" if _uses_a_size(frame, capacities) else obstacle
    return Surroundings(layer, is_recomputed, obstacle)
