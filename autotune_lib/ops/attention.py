"""O[i] = the sum of softmax(scale * Q[i] . K[j] + bias) * V[j] over row i's entries."""

import math
from collections.abc import Sequence
from typing import Any

from autotune_lib.matrix.csr import Array, Csr
from autotune_lib.matrix.dtypes import sum_dtype
from autotune_lib.ops import reference
from autotune_lib.ops.attend import Attend
from autotune_lib.ops.case import Case
from autotune_lib.ops.operation import Arguments, Composite, Operand, Shape, Step
from autotune_lib.ops.sddmm import KEYS, QUERIES, Sddmm, checked_pair
from autotune_lib.ops.softmax import BIAS, SCALE, Softmax, weight_rounding
from autotune_lib.ops.sparse import Pass, Request, SparseOperation, check_entries, checked_dense, cusparse_offers, dense
from autotune_lib.ops.spmm import Spmm

_VALUES = dense("V", "cols", "value_width")


class Attention(SparseOperation):
    name = "attention"
    operands = (QUERIES, KEYS, _VALUES, BIAS, dense("out", "rows", "value_width", "output"), SCALE)
    step_operations = ("sddmm", "softmax", "spmm")

    def arguments(self, Q: Any, K: Any, V: Any, scale: Any = None, bias: Any = None, out: Any = None) -> Arguments:
        return (Q, K, V, bias, out), (scale,)

    def planned(
        self, Q: Any, K: Any, V: Any, scale: Any = None, bias: Any = None
    ) -> tuple[Sequence[Any], dict[str, Any]]:
        return (Q, K, V, bias), {"scale": scale}

    def request(self, matrix: Csr, dtype: str, shapes: Sequence[Shape | None], kind: str) -> Request:
        q, k, v, bias = shapes
        features, value_features = checked_pair(matrix, q, k), checked_dense(_VALUES, matrix, v)
        if value_features[:-1] != features[:-1]:
            raise ValueError(f"Q has shape {q} and V has {v}: they must have the same heads")
        check_entries("bias", matrix, bias, features[:-1])
        return Request(dtype, features[-1], value_features[-1], math.prod(features[:-1]), bias=bias is not None)

    def call_shapes(self, matrix: Csr, case: Case, shapes: Sequence[Any]) -> list[Shape | None]:
        return [*shapes, (matrix.shape[0], *shapes[2][1:])]

    def case(self, matrix: Csr, request: Request) -> Case:
        sizes: dict[str, Any] = {"heads": request.heads, "value_width": request.value_width}
        return Case.of(self.name, request.dtype, request.width, "biased" * request.bias, **sizes)

    def default_numbers(self, case: Case) -> Sequence[float]:
        return (case.width**-0.5,)

    def compute(self, matrix: Csr, case: Case, dtype: str, *inputs: Any) -> Sequence[Array]:
        q, k, v, bias, scale = inputs
        scores = reference.sddmm(matrix, q, k, dtype)
        return [reference.spmm(matrix, v, *Softmax().compute(matrix, case, dtype, scores, bias, scale))]

    def backward(self, request: Request) -> Sequence[Pass]:
        return Attend().backward(request)

    def rounding(self, matrix: Csr, case: Case, operand: Operand, expected: Array) -> Any:
        return 2 * weight_rounding(matrix, case)

    def exact_vendors(self, case: Case) -> tuple[str, ...]:
        """Leaves cuSPARSE's composite out for half types, since it would round the scores to that type."""
        return ("cusparse_pipeline",) * (case.dtype == sum_dtype(case.dtype) and cusparse_offers(case))

    def composite(self, subject: Csr, case: Case, is_vendors: bool = False) -> Composite:
        """SDDMM, softmax in place, and SpMM."""
        dtype, heads = case.dtype, case.heads
        # cuSPARSE wants the weights in the type of the dense operand.
        inner = "inner" * (dtype != sum_dtype(dtype) and not is_vendors)
        for_scores = Request(dtype, case.width, heads=heads)
        # With several heads each has its own weights, which changes the tiles.
        for_sums = Request(dtype, case.value_width, heads=heads, values=heads > 1)
        steps = {
            "sddmm": Step(
                Case.of("sddmm", dtype, case.width, inner, heads=heads),
                Sddmm().case(subject, for_scores),
                {"Q": "Q", "K": "K", "out": "scores"},
            ),
            "softmax": Step(
                Case.of("softmax", dtype, 1, inner, "biased" * case.has("biased"), heads=heads),
                Softmax().case(subject, for_scores),
                {"s": "scores", "bias": "bias", "out": "scores", "scale": "scale"},
            ),
            "spmm": Step(
                Case.of("spmm", dtype, case.value_width, inner, "given", heads=heads),
                Spmm().case(subject, for_sums),
                {"X": "V", "values": "scores", "out": "out"},
            ),
        }
        return Composite(steps, {"scores": ((subject.nnz, heads), steps["sddmm"].case.entry_dtype)})
