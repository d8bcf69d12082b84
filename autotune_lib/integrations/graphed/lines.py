"""Tells the user's code from the libraries', and names the line that is at work."""

import linecache
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import FrameType
from typing import Any

from autotune_lib.integrations.torch.functions import PASSING_ON

_PACKAGES = ("torch.", "torch_geometric.", "numpy.", "autotune_lib.")
_GENERATED = ("_propagate", "_edge_updater")  # the modules that PyG writes for any layer, which define `CollectArgs`
_STANDARD = sysconfig.get_path("stdlib")
_PASSING = (__name__.rpartition(".")[0], "torch.overrides", "torch._tensor", "torch.utils._device")


class Refusal(Exception):
    """Why a step cannot be padded or replayed."""


def is_library(namespace: Mapping[str, Any]) -> bool:
    """Whether these are the globals of code that keeps no state of its own which could change a step."""
    name = namespace.get("__name__") or ""
    if f"{name}.".startswith(_PACKAGES) or (name.endswith(_GENERATED) and "CollectArgs" in namespace):
        return True
    is_standard = name.partition(".")[0] in sys.stdlib_module_names
    return is_standard and (namespace.get("__file__") or _STANDARD).startswith(_STANDARD)


def module_of(frame: FrameType) -> str:
    return frame.f_globals.get("__name__") or ""


def callers() -> Iterator[FrameType]:
    """The frames that have led to a torch function, the nearest first, without those that only pass it on."""
    frame: FrameType | None = sys._getframe(1)
    while frame:
        if not module_of(frame).startswith(_PASSING) and frame.f_code not in PASSING_ON:
            yield frame
        frame = frame.f_back


def described(file: str, line: int | None) -> str:
    text = linecache.getline(file, line or 0).strip()
    return f"line {line} of {Path(file).name}" + f", `{text}`," * bool(text)


def present_line() -> str:
    """Names the nearest line of the user's code."""
    frame = next((each for each in callers() if not is_library(each.f_globals)), None)
    return described(frame.f_code.co_filename, frame.f_lineno) if frame else "the step"


def failure(error: BaseException, what: str) -> str:
    """Names the last line of the user's code that an error has passed."""
    if isinstance(error, Refusal):
        return str(error)
    while error.__context__ and "previous error during capture" in str(error):
        error = error.__context__
    line, trace = "the step", error.__traceback__
    while trace:
        if not is_library(trace.tb_frame.f_globals):
            line = described(trace.tb_frame.f_code.co_filename, trace.tb_lineno)
        trace = trace.tb_next
    return f"{line} fails {what}: {next(iter(str(error).splitlines()), type(error).__name__)}"
