"""Gives what is plain SpMM or SDDMM to the tuned kernels, on a graph that they follow as they do a built-in layer's."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from autotune_lib.api.stored_matrix import MatrixRef
from autotune_lib.generators.messages.kernels import EDGE
from autotune_lib.gpu.arrays import HOST
from autotune_lib.integrations.messages.launches import DTYPES, Job
from autotune_lib.integrations.messages.sides import Sides
from autotune_lib.integrations.messages.values import Unfit
from autotune_lib.integrations.torch import graphs, ops
from autotune_lib.integrations.torch.edges import MOST_GROUPED_EDGES
from autotune_lib.integrations.torch.operator import are_plain
from autotune_lib.integrations.torch.tensors import gpu_of
from autotune_lib.programs.grouping import MOST_EDGES
from autotune_lib.selection.options import current_options


def _matrix(sides: Sides, row: int, column: int) -> MatrixRef:
    if (column, row) in sides.matrices:
        return sides.matrices[column, row].T
    if (row, column) not in sides.matrices:
        (targets, rows), (sources, cols), home = sides.listed[row], sides.listed[column], sides.given(column)
        both = torch.stack([sources, targets])
        sides.matrices[row, column] = graphs.matrix_of("plain", (rows, cols), both, None, home)
    return sides.matrices[row, column]


def run(job: Job, operands: Sequence[Any]) -> list[Tensor]:
    """Runs a job that is plain SpMM or SDDMM. An empty list leaves the job to a generated kernel.

    It also leaves a graph that would get plans at once, since many layers make their `edge_index` anew in each call,
    and a compiled program, whose saved tensors may be copied, which a known graph's ticket does not survive.
    """
    sides, whole = job.sides, job.features
    if job.terms not in ((0,), (("*", 0, 1),)) or len(whole) > 2 or sides.is_compiled:
        return []
    if any(getattr(each, "dtype", None) != job.dtypes[0] for each in operands):
        return []
    if sides.edges > MOST_GROUPED_EDGES or graphs.is_deterministic(current_options()):
        return []
    *others, (side, x) = sorted(zip(job.places, operands, strict=True), key=lambda pair: pair[0])
    place, other = others[0] if others else (EDGE, None)
    partner = job.target if job.reduce else place
    if min(side, partner) < 0 or x.shape[1:] != whole or sides.is_crowded(side) or sides.is_crowded(partner):
        return []
    if job.summed_axes == 1 and other is not None and other.shape[1:] == whole:
        return [ops.sddmm(_matrix(sides, side, partner), x, other).unsqueeze(-1)]
    if job.reduce == ("sum",) and place == EDGE and (other is None or other.shape[1:] == (*whole[:-1], 1)):
        return [ops.spmm(_matrix(sides, partner, side), x, None if other is None else other.squeeze(-1), "sum")]
    return []


def product(adjacency: Any, x: Any) -> Tensor:
    """`torch.sparse.mm` for a compressed matrix whose values are not learned."""
    if not (type(adjacency) is Tensor and adjacency.layout in (torch.sparse_csr, torch.sparse_csc)):
        raise Unfit
    if not are_plain(x) or x.dtype not in DTYPES or x.dim() != 2 or not x.numel() or gpu_of(x.device) == HOST:
        raise Unfit
    if (adjacency.dtype, adjacency.device, adjacency.shape[1:]) != (x.dtype, x.device, x.shape[:1]):
        raise Unfit
    values, (rows, cols), is_by_rows = adjacency.values(), adjacency.shape, adjacency.layout is torch.sparse_csr
    if values.requires_grad or torch.is_autocast_enabled(x.device.type) or max(rows, cols, len(values)) > MOST_EDGES:
        raise Unfit
    starts = adjacency.crow_indices() if is_by_rows else adjacency.ccol_indices()
    ids = adjacency.col_indices() if is_by_rows else adjacency.row_indices()
    # torch's own conversion gives each row one thread, and so takes longer than the product if there is a hub.
    owners = torch.searchsorted(starts[1:], torch.arange(len(ids), dtype=ids.dtype, device=ids.device), right=True)
    both = torch.stack([ids, owners] if is_by_rows else [owners, ids])
    if x.dtype is torch.float32:  # tuned kernels may store such weights
        return ops.spmm(graphs.matrix_of("weighted", (rows, cols), both, values, ids), x, None, "sum")
    return ops.spmm(graphs.matrix_of("plain", (rows, cols), both, None, ids), x, values, "sum")
