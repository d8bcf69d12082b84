"""The operations. The tuner, the database and the workflow know them only through `Operation`."""

from autotune_lib.ops.operation import Operation
from autotune_lib.ops.spmv import Spmv

OPERATIONS: dict[str, Operation] = {operation.name: operation for operation in (Spmv(),)}


def operation_named(name: str) -> Operation:
    if name not in OPERATIONS:
        raise ValueError(f"{name!r} is not an operation: choose from {', '.join(OPERATIONS)}")
    return OPERATIONS[name]
