"""Runs one candidate of a GNN operation between guards, and checks it against a row-by-row float64 loop."""

import dataclasses
import math

import numpy as np

from autotune_lib.matrix.csr import to_host
from autotune_lib.matrix.dtypes import EPSILON, SMALLEST, narrowed, sum_dtype, widened
from autotune_lib.programs.candidate import Candidate
from autotune_lib.specs.registry import catalogue
from tests.kernels.configurations import problem_of
from tests.matrices import signed

ONE_TILE = ("sddmm_bundles", "sddmm_columns")  # the kernels whose tile must cover a row
ON_TENSOR_CORES = ("_tiles", "_strips")  # they take neither float64 nor a maximum or minimum
NO_REPEATS = ("_bundles", "_strips")
GUARD = 8  # values around each dense row and each per-entry array; a multiple of every vector


def _weights(scores):
    weights = np.exp(scores - scores.max(axis=0)).astype(np.longdouble)
    return weights / weights.sum(axis=0)


def row_by_row(op, matrix, values, reduce, inputs, scale):
    """The result, and for each of its elements the sum of its terms' magnitudes."""
    rows, positions = matrix.shape[0], np.arange(matrix.nnz) if matrix.order is None else matrix.order
    first, heads = inputs[0], inputs[0].shape[1]
    gathered = {"spmm": 0, "attention": 2}
    result = np.zeros((rows, *inputs[gathered[op]].shape[1:]) if op in gathered else (matrix.nnz, heads))
    size = np.ones_like(result)
    for row in np.flatnonzero(matrix.row_lengths()):
        entries = slice(*matrix.indptr[row : row + 2])
        columns, at = matrix.indices[entries], positions[entries]
        if op == "spmm":
            terms = (values[entries, None] if inputs[1] is None else inputs[1][at])[..., None] * first[columns]
            result[row], size[row] = (
                getattr(terms, reduce)(axis=0),
                getattr(abs(terms), reduce.replace("min", "max"))(axis=0),
            )
        elif op == "softmax":
            result[at] = size[at] = _weights(first[at])
        else:
            scores = np.einsum("hd,ehd->eh", first[row], inputs[1][columns])
            if op == "sddmm":
                result[at], size[at] = scores, first.shape[2]
            else:
                weights = _weights(scale * scores + (0 if inputs[3] is None else inputs[3][at]))
                result[row] = np.einsum("eh,ehd->hd", weights, inputs[2][columns])
    return result, size


def shuffled(matrix):
    """As if its entries had been given in another order."""
    return dataclasses.replace(matrix, order=np.random.default_rng(9).permutation(matrix.nnz).astype("int32"))


def default_of(problem, kernel):
    if kernel.endswith("_pipeline"):
        ours = {"sddmm": "sddmm_rows", "softmax": "softmax_rows", "spmm": "spmm_rows"}
        names = ours | {"sddmm": "cusparse_sddmm", "spmm": "cusparse_csr_alg2"} if "cusparse" in kernel else ours
        return Candidate.composite(kernel, {key: default_of(stage, names[key]) for key, stage in problem.steps.items()})
    return Candidate(kernel, problem.space(catalogue()[kernel]).default() if kernel in catalogue() else {})


class Runner:
    def __init__(self, device, op, kernel, matrix, request, configuration=None):
        request = request._replace(allow_tf32=request.allow_tf32 or kernel.endswith("_tiles"))
        self.device, self.kernel, self.matrix, self.request = device, kernel, matrix, request
        with device.setup():
            problem = problem_of(device, matrix, op, request)
            self.bound = problem.bind(
                Candidate(kernel, configuration) if configuration else default_of(problem, kernel)
            )
        self.operation, self.case = problem.operation, problem.case
        self.shapes = self.operation.shapes(matrix, self.case)

    def _guarded(self, operand, shape, values):
        """Rows with NaN around them, and the index of the values."""
        rows, length = (shape[0], math.prod(shape[1:])) if operand.has_stride else (1, math.prod(shape))
        # Our kernels need no alignment of per-entry arrays. The vendor's do.
        guard = GUARD if operand.has_stride else GUARD - length % GUARD if "cusparse" in self.kernel else 1
        memory = np.full((rows + 2, length + guard), np.nan)
        inside = (slice(1, -1), slice(0, length))
        memory[inside] = np.broadcast_to(values, math.prod(shape)).reshape(rows, length)
        return self.device.xp.asarray(narrowed(memory, self.case.dtype)), inside

    def __call__(self, *inputs, scale=None):
        scalars = self.operation.default_numbers(self.case) if scale is None else (scale,)
        inputs = [*inputs, *[None] * (len(self.shapes) - 1 - len(inputs)), np.nan]
        held, addresses, strides = [], [], []
        with self.device.setup():
            for operand, shape, values in zip(self.operation.arrays, self.shapes, inputs, strict=True):
                if shape:
                    memory, inside = self._guarded(operand, shape, np.ravel(values))
                    held.append(memory)
                    strides += [memory.strides[0]] * operand.has_stride
                addresses.append(self.device.address(memory[1:]) if shape else 0)
            self.bound(self.device.stream, *addresses, *strides, *scalars)
            written = widened(to_host(memory)).astype("float64")
        result = written[inside].copy()
        written[inside] = np.nan
        assert np.isnan(written).all(), "wrote outside the result"
        return result.reshape(self.shapes[-1])

    def random_inputs(self, seed):
        return [
            shape and widened(narrowed(signed(math.prod(shape), seed + i), self.case.dtype)).astype("f8").reshape(shape)
            for i, shape in enumerate(self.shapes[:-1])
        ]

    def check(self):
        """Twice, the second time on the workspace that the first launch left."""
        dtype, values = self.case.dtype, widened(self.matrix.values_as(self.case.dtype)).astype("float64")
        for seed in (10, 20):
            inputs = self.random_inputs(seed)
            wanted, size = row_by_row(
                self.case.op, self.matrix, values, self.request.reduce, inputs, self.case.width**-0.5
            )
            tolerance = 24 * EPSILON[sum_dtype(dtype)] * size + EPSILON[dtype] * abs(wanted) + SMALLEST[dtype]
            tolerance += 2.0**-10 * size * self.case.has("tf32")
            result = self(*inputs)
            wrong = np.argwhere(~(abs(result - wanted) <= tolerance))
            assert not len(wrong), f"{self.case} at {wrong[0]}: {result[*wrong[0]]}, not {wanted[*wrong[0]]}"
