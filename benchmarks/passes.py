"""An operation's forward and backward passes together under autograd, beside one SpMM of the same total width."""

import statistics
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

import autotune_lib as at
from autotune_lib.api.sparse_matrix import wrap
from autotune_lib.campaign.config import Campaign
from autotune_lib.gpu.device import open_device
from benchmarks.left_out import Line, each_left_out
from benchmarks.meters import wall_ms

# An operation, its heads, their width and the dtype.
CASES = [
    *(("attention", heads, width, "float32") for heads, width in ((1, 128), (4, 32), (8, 8))),
    ("attention", 4, 32, "bfloat16"),
    *((op, 4, 32, "float32") for op in ("gat", "gatv2")),
    *((op, 1, 128, "float32") for op in ("max", "min")),
]
_ROUNDS, _CALLS = 5, 10


def _call(op: Any, nodes: int, heads: int, width: int) -> tuple[Callable[..., Any], list[tuple[int, ...]]]:
    """A function of the matrix and of operands with these shapes."""
    full, terms = (nodes, heads, width), (nodes, heads)
    shapes: dict[str, Any] = {
        "attention": [full] * 3,
        "gat": [terms, terms, full],
        "gatv2": [full, full, (heads, width)],
    }
    return (getattr(at, op), shapes[op]) if op in shapes else (partial(at.spmm, reduce=op), [full])


def _time_us(work: Callable[[], Any]) -> float:
    work()
    return round(statistics.median(wall_ms(work, _CALLS) for _ in range(_ROUNDS)) * 1e3, 1)


def _times(A: at.SparseMatrix, place: str, op: str, heads: int, width: int, dtype: str) -> Line:
    random = partial(torch.randn, dtype=getattr(torch, dtype), device=place)
    call, shapes = _call(op, A.shape[0], heads, width)
    inputs, x = [random(shape, requires_grad=True) for shape in shapes], random((A.shape[0], heads, width))
    both_us = _time_us(lambda: torch.autograd.grad(call(A, *inputs), inputs, x))
    return {"time_us": both_us, "forward_us": _time_us(lambda: call(A, *inputs)), "spmm_us": _time_us(lambda: A @ x)}


def measure(gpu: int, campaign: Campaign) -> Iterator[Line]:
    """Both sides are in `probe` mode, which gives at once what `auto` settles on."""
    device = open_device(gpu)
    for name, matrix, database in each_left_out(device, campaign):
        A, about = wrap(matrix), {"gpu": device.gpu.model, "graph": name, "nnz": matrix.nnz, "origin": "measured"}
        for case in CASES:
            with at.options(database=database, mode="probe"):
                times = _times(A, "cpu" if device.xp is np else "cuda", *case)
            yield dict(zip(("op", "heads", "width", "dtype"), case, strict=True)) | times | about
