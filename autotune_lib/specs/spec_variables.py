"""The variables of a spec's expressions, which describe its input and its GPU. docs/sparse_kernels.md explains each."""

from autotune_lib.matrix.features import FEATURE_NAMES

# Each of these says whether the case's variant contains the word of that name.
WORD_VARIABLES = (
    "mean",
    "maximum",
    "minimum",
    "biased",
    "shared_bias",
    "gat",
    "gatv2",
    "edged",
    "dropping",
    "jacobi",
    "preconditioned",
)
# Compiled into a kernel that names them.
CONSTANT_VARIABLES = (
    "weighted",
    "given",
    *WORD_VARIABLES,
    "inner",
    "many_heads",
    "permuted",
    "vector",
    "stored_bytes",
    "inner_products",
)
# Passed to a kernel that lists them among its arguments.
ARGUMENT_VARIABLES = ("width", "value_width", "heads")
GPU_VARIABLES = ("multiprocessors", "max_shared_bytes")
L2_BYTES = "_l2_bytes"  # for the cost model. A spec's names begin with a letter, so none can clash with it
# Found with the values, for our own SpMV kernels. Any other kernel sees these values, unless it has such a name itself.
VALUE_FEATURES = {"has_symmetric_values": 0, "node_unknowns": 1, "node_padding": 1, "furthest_entry": 2**31}
VARIABLE_NAMES = (
    *FEATURE_NAMES,
    *CONSTANT_VARIABLES,
    *ARGUMENT_VARIABLES,
    *GPU_VARIABLES,
    "packs",
    "value_bytes",
    "sum_bytes",
    "tf32",
    "wide_values",
    "tensor_cores",
)
