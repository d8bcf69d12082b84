"""Tuned sparse GPU kernels, picked for your own matrix. The names here are the whole public interface."""

from autotune_lib.api.calls import attention, explain, plan, sddmm, softmax, spmm, spmv
from autotune_lib.api.kernels import kernel
from autotune_lib.api.sparse_matrix import SparseMatrix, load
from autotune_lib.runtime.plan import Plan
from autotune_lib.selection.explanation import Explanation
from autotune_lib.selection.options import options

__version__ = "0.1.0"
__all__ = [
    "Explanation",
    "Plan",
    "SparseMatrix",
    "attention",
    "explain",
    "kernel",
    "load",
    "options",
    "plan",
    "sddmm",
    "softmax",
    "spmm",
    "spmv",
]
