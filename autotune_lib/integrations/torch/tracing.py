"""Lets one compiled graph serve every matrix. Only torch.compile imports this file.

The compiler takes a number in a module's attribute or in a global for a constant, and compiles anew whenever it
changes. It lets a tensor's sizes vary. So each matrix gets empty tensors whose lengths are its key and its sizes.
"""

import operator

import torch
from torch._dynamo import maybe_mark_dynamic
from torch._dynamo.variables import builtin

from autotune_lib.api.stored_matrix import StoredMatrix, observe


def _give_sizes(matrix: StoredMatrix) -> None:
    lengths = (matrix.key, *matrix.shape, matrix.nnz)
    with torch.inference_mode(False):
        matrix.sizes = tuple(torch.empty_strided((n, 0), (0, 0), dtype=torch.uint8, device="cpu") for n in lengths)
    maybe_mark_dynamic(matrix.sizes[0], 0)


def sizes_of(matrix: StoredMatrix) -> list[int]:
    """The key, rows, columns and entries."""
    return [each.shape[0] for each in matrix.sizes]


observe(_give_sizes)
# The compiler swaps the sides of `A @ x`, as for every operator, but lacks this entry and so would ask for `x @ A`.
getattr(builtin, "BUILTIN_TO_TENSOR_RFN_MAP", {}).setdefault(operator.matmul, torch.Tensor.__rmatmul__)
