"""The checks of one operand, with the messages that a caller gets."""

import math
from numbers import Complex, Integral
from typing import Any

import numpy as np

from autotune_lib.gpu.arrays import HOST, Library, View, library_of
from autotune_lib.gpu.device import Device
from autotune_lib.ops.case import Case
from autotune_lib.ops.operation import Operand, Shape

LARGEST = {dtype: float(np.finfo(dtype).max) for dtype in ("float16", "float32", "float64")}


def place_name(index: int) -> str:
    return "the host" if index == HOST else f"GPU {index}"


def check_library(library: Library, array: Any, operand: str) -> None:
    if library_of(array, operand) is not library:
        raise TypeError(f"{operand} must be a {library.name} array, as the first operand is")


def check_view(name: str, library: Library, view: View, shape: Shape, dtype: str, index: int) -> None:
    if view.shape != shape:
        raise ValueError(f"{name} has shape {tuple(view.shape)}: for this call it must be {shape}")
    if (found := library.dtype_name(view.dtype)) != dtype:
        raise TypeError(f"{name} has dtype {found}: for this call it must be {dtype}, so convert it")
    if view.device != index:
        raise ValueError(f"{name} is on {place_name(view.device)}, but the call runs on {place_name(index)}: move it")


def checked_number(operand: Operand, case: Case, value: Any) -> Any:
    name, dtype = operand.name, operand.dtype_in(case)
    if dtype.startswith("complex"):
        if not isinstance(value, Complex):
            raise TypeError(f"{name} is a {type(value).__name__}: pass a number")
        number: Any = complex(value)
        fits = not any(float(np.finfo(dtype).max) < abs(part) < math.inf for part in (number.real, number.imag))
    elif not dtype.startswith("float"):
        if not isinstance(value, Integral | np.bool_):
            raise TypeError(f"{name} is a {type(value).__name__}: pass a whole number")
        number = int(value)
        fits = number in (0, 1) if dtype == "bool" else np.iinfo(dtype).min <= number <= np.iinfo(dtype).max
    elif isinstance(value, str | complex | np.complexfloating) or not hasattr(value, "__float__"):
        raise TypeError(f"{name} is a {type(value).__name__}: pass a real number")
    elif getattr(value, "requires_grad", False):
        raise TypeError(f"{name} has no gradient here: to learn it, multiply by it outside the call")
    else:
        fits = not LARGEST[dtype] < abs(number := float(value)) < math.inf
    if not fits:
        raise ValueError(f"{name} is {value}, which {dtype} cannot hold")
    return number


def refuse_capture(device: Device, stream: int, what: str) -> None:
    if device.is_capturing(stream):
        raise RuntimeError(
            f"{what}, which cannot happen while a CUDA graph is being captured: "
            "call it, or at.plan, once before the capture"
        )
