"""The operations. The tuner, the database and the workflow know them only through `Operation`."""

from autotune_lib.ops.attention import Attention
from autotune_lib.ops.sddmm import Sddmm
from autotune_lib.ops.softmax import Softmax
from autotune_lib.ops.sparse import SparseOperation
from autotune_lib.ops.spmm import Spmm
from autotune_lib.ops.spmv import Spmv

OPERATIONS: dict[str, SparseOperation] = {each.name: each for each in (Spmv(), Spmm(), Sddmm(), Softmax(), Attention())}


def operation_named(name: str) -> SparseOperation:
    if name not in OPERATIONS:
        raise ValueError(f"{name!r} is not an operation: choose from {', '.join(OPERATIONS)}")
    return OPERATIONS[name]
