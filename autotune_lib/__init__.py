"""Tuned sparse GPU kernels, picked for your own matrix. The names here are the whole public interface."""

from autotune_lib import integrations, linalg  # noqa: F401, as the first registers itself
from autotune_lib.api.calls import attention, explain, gat, gatv2, gine, plan, sddmm, softmax, spmm, spmv
from autotune_lib.api.kernels import kernel
from autotune_lib.api.models import Layer, accelerate, graphed, layers, restore
from autotune_lib.api.sparse_matrix import SparseMatrix, load
from autotune_lib.runtime.plan import Plan
from autotune_lib.selection.explanation import Explanation
from autotune_lib.selection.options import options

__version__ = "0.3.0"
__all__ = [
    "Explanation",
    "Layer",
    "Plan",
    "SparseMatrix",
    "accelerate",
    "attention",
    "explain",
    "gat",
    "gatv2",
    "gine",
    "graphed",
    "kernel",
    "layers",
    "linalg",
    "load",
    "options",
    "plan",
    "restore",
    "sddmm",
    "softmax",
    "spmm",
    "spmv",
]
