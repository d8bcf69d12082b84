"""O[i] = the sum of softmax(scale * Q[i] . K[j] + bias) * V[j] over row i's entries."""

import math
import threading
from collections.abc import Callable, Sequence
from typing import Any

from autotune_lib.gpu.bound import Launch, Program
from autotune_lib.gpu.device import Device
from autotune_lib.matrix.csr import Array, Csr
from autotune_lib.matrix.dtypes import BYTES, sum_dtype
from autotune_lib.ops import reference
from autotune_lib.ops.case import Case
from autotune_lib.ops.dense import DenseOperation, Operand, check_entries, checked_dense
from autotune_lib.ops.operation import Candidate, Request, Shape
from autotune_lib.ops.resident import Resident
from autotune_lib.ops.sddmm import KEYS, QUERIES, Sddmm, checked_pair
from autotune_lib.ops.softmax import BIAS, Softmax, weight_rounding
from autotune_lib.ops.spmm import Spmm
from autotune_lib.ops.vendor_dense import cusparse_offers

_VALUES = Operand("V", "columns", "value_width")


class Attention(DenseOperation):
    name = "attention"
    operands = (QUERIES, KEYS, _VALUES, BIAS, Operand("out", "rows", "value_width"))
    takes_scale = True
    stage_names = ("sddmm", "softmax", "spmm")

    def request(self, matrix: Csr, dtype: str, shapes: Sequence[Shape | None], reduce: str) -> Request:
        q, k, v, bias = shapes
        features, value_features = checked_pair(matrix, q, k), checked_dense(_VALUES, matrix, v)
        if value_features[:-1] != features[:-1]:
            raise ValueError(f"Q has shape {q} and V has {v}: they must have the same heads")
        check_entries("bias", matrix, bias, features[:-1])
        return Request(dtype, features[-1], value_features[-1], math.prod(features[:-1]), bias=bias is not None)

    def result_shape(self, matrix: Csr, shapes: Sequence[Any]) -> Shape:
        return (matrix.shape[0], *shapes[2][1:])

    def case(self, matrix: Csr, request: Request) -> Case:
        sizes: dict[str, Any] = {"heads": request.heads, "value_width": request.value_width}
        return Case.of(self.name, request.dtype, request.width, "biased" * request.bias, **sizes)

    def default_scalars(self, case: Case) -> tuple[float, ...]:
        return (case.width**-0.5,)

    def compute(self, matrix: Csr, case: Case, dtype: str, *inputs: Any) -> Array:
        q, k, v, bias, scale = inputs
        scores = reference.sddmm(matrix, q, k, dtype)
        return reference.spmm(matrix, v, Softmax().compute(matrix, case, dtype, scores, bias, scale))

    def rounding(self, matrix: Csr, case: Case, expected: Array) -> Any:
        return 2 * weight_rounding(matrix, case)

    def exact_vendors(self, case: Case) -> tuple[str, ...]:
        """cuSPARSE's pipeline would round the scores to a half type."""
        return ("cusparse_pipeline",) * (case.dtype == sum_dtype(case.dtype) and cusparse_offers(case))

    def stages(self, matrix: Csr, case: Case) -> dict[str, Case]:
        scores, values = (Request(case.dtype, width, heads=case.heads) for width in (case.width, case.value_width))
        if case.heads > 1:  # each head has its own weights, which changes the tiles
            values = Request(case.dtype, case.value_width, heads=case.heads, values=True)
        operations = ((Sddmm(), scores), (Softmax(), scores), (Spmm(), values))
        return {operation.name: operation.case(matrix, request) for operation, request in operations}

    def pipeline_program(
        self, resident: Resident, case: Case, candidate: Candidate, build: Callable[[Case, Candidate], Program]
    ) -> Program:
        # cuSPARSE wants the weights in the type of the dense operand.
        inner = "inner" * (case.dtype != sum_dtype(case.dtype) and not candidate.is_vendors)
        cases = {
            "sddmm": Case.of("sddmm", case.dtype, case.width, inner, heads=case.heads),
            "softmax": Case.of("softmax", case.dtype, 1, inner, "biased" * case.has("biased"), heads=case.heads),
            "spmm": Case.of("spmm", case.dtype, case.value_width, inner, "given", heads=case.heads),
        }
        score_bytes = resident.matrix.nnz * case.heads * BYTES[cases["sddmm"].entry_dtype]
        return _Pipeline(resident.device, [build(cases[name], candidate.stages()[name]) for name in cases], score_bytes)


class _Pipeline:
    """SDDMM, softmax in place, and SpMM. Its workspace is theirs, and the scores."""

    def __init__(self, device: Device, stages: Sequence[Program], score_bytes: int) -> None:
        self._device, self._stages, self._score_bytes = device, stages, score_bytes
        self.size_bytes = score_bytes + sum(stage.size_bytes for stage in stages)
        self.reorder_us = max(stage.reorder_us for stage in stages)

    def with_workspace(self) -> Launch:
        with self._device.setup():
            sddmm, softmax, spmm = (stage.with_workspace() for stage in self._stages)
            memory = self._device.zeros(self._score_bytes)
        lock = threading.Lock()  # or two threads could mix their launches in one stream

        def launch(stream: int, *operands: Any) -> None:
            q, k, v, bias, out, q_stride, k_stride, v_stride, out_stride, scale = operands
            scores = self._device.address(memory)
            with lock:
                sddmm(stream, q, k, scores, q_stride, k_stride)
                softmax(stream, scores, bias, scores, scale)
                spmm(stream, v, scores, out, v_stride, out_stride)

        return launch
