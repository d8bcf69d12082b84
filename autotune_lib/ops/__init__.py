"""The operations. The tuner, the database and the workflow know them only through `Operation`."""

from collections.abc import Collection

from autotune_lib.ops.attend import Attend, ColumnsBackward, RowsBackward
from autotune_lib.ops.attention import Attention
from autotune_lib.ops.extremes import Extremes, ExtremesBackward
from autotune_lib.ops.gine import Gine, GineBackward
from autotune_lib.ops.sddmm import Sddmm
from autotune_lib.ops.softmax import Softmax
from autotune_lib.ops.solvers import SOLVERS
from autotune_lib.ops.sparse import SparseOperation
from autotune_lib.ops.spmm import Spmm
from autotune_lib.ops.spmv import Spmv

PLANNED = (Spmv(), Spmm(), Sddmm(), Softmax(), Attention())  # those that `at.plan` takes
_OTHERS = (Attend(), Gine(), RowsBackward(), ColumnsBackward(), Extremes(), ExtremesBackward(), GineBackward())
OPERATIONS: dict[str, SparseOperation] = {each.name: each for each in (*PLANNED, *_OTHERS, *SOLVERS.values())}


def operation_named(name: str, among: Collection[SparseOperation] = OPERATIONS.values()) -> SparseOperation:
    if OPERATIONS.get(name) not in among:
        raise ValueError(f"{name!r} is not an operation: choose from {', '.join(each.name for each in among)}")
    return OPERATIONS[name]
