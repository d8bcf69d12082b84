"""Launches the kernel of a job on torch's tensors, with no gradient."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from autotune_lib.generators.messages import kernels
from autotune_lib.generators.messages.kernels import NUMBER, THREADS, Kernel, Operand
from autotune_lib.generators.messages.terms import Term, used_by
from autotune_lib.gpu.compiler import Build
from autotune_lib.gpu.device import Device
from autotune_lib.gpu.kernel import Geometry
from autotune_lib.gpu.launcher import launcher
from autotune_lib.integrations.messages.sides import Sides

# A maximum's backward pass works its terms out again, and must get the same bits.
_BUILD = Build(options=("--fmad=false", "--prec-div=false"))
_PACK_BYTES, _BLOCKS_EACH = 16, 32
DTYPES = {torch.float32: "float32", torch.float64: "float64", torch.float16: "float16", torch.bfloat16: "bfloat16"}


class Job(NamedTuple):
    """Terms over operands. An operand is a number, or a tensor with a row for each node or edge, or with one row.

    After its rows, a tensor has an axis for each of the features', of the same length or of length 1.
    """

    terms: tuple[Term, ...]
    dtypes: tuple[torch.dtype, ...]  # of each term's output
    places: tuple[int, ...]  # of each operand: its side, or EDGE, SHARED or NUMBER
    features: tuple[int, ...]
    sides: Sides
    # For each term, "sum", "amax" or "amin" over the edges of each row of `target`. With none, each edge has a row.
    reduce: tuple[str, ...] = ()
    target: int = -1
    summed_axes: int = 0  # without `reduce`: the last so many axes are summed, and then have length 1

    @property
    def shape(self) -> tuple[int, ...]:
        """Of each output."""
        kept = self.features[: len(self.features) - self.summed_axes]
        return self.sides.listed[self.target].rows if self.reduce else self.sides.edges, *kept, *[1] * self.summed_axes

    @property
    def extremes(self) -> tuple[int, ...]:
        """The places of the terms whose maximum or minimum it takes."""
        return tuple([at for at, each in enumerate(self.reduce) if each != "sum"])


@lru_cache(maxsize=1024)
def _compiled(device: Device, kernel: Kernel) -> tuple[Any, str]:
    codes = "".join(code for _, code in kernels.parameters_of(kernel))
    return device.compile(kernels.source_of(kernel), kernels.NAME, _BUILD), codes


@lru_cache(maxsize=1024)
def _launch(device: Device, kernel: Kernel, rows: int, long_blocks: int) -> Callable[..., None]:
    """`rows` are those of a reduction's output, or else at least as many as the edges."""
    (function, codes), width = _compiled(device, kernel), math.prod(kernel.features)
    if kernel.reduce:
        lanes = kernel.row_lanes
        blocks = long_blocks + math.ceil(rows * lanes / THREADS) * math.ceil(width / (lanes * kernel.vector))
    else:
        threads = rows * width // max(kernel.summed, kernel.vector) * kernel.lanes
        blocks = min(threads // THREADS + 1, _BLOCKS_EACH * device.gpu.multiprocessors)
    return launcher(device, function, Geometry(blocks, THREADS), [], codes)


def run(job: Job, operands: Sequence[Any]) -> list[Tensor]:
    sides, used = job.sides, used_by(job.terms)
    axes = [axis for axis, length in enumerate(job.features, 1) if length > 1]
    features = tuple(job.features[axis - 1] for axis in axes) or (1,)
    gathering = list(dict.fromkeys(job.places[each] for each in used if job.places[each] >= 0))
    if job.reduce:
        grouped = sides.grouped(job.target, job.places)
        gathering = [
            job.target,
            grouped.partner,
            *(each for each in gathering if each not in (job.target, grouped.partner)),
        ]
    arguments: list[Any] = sides.walk_of(job.target, grouped) if job.reduce else [sides.edges]
    for ids, rows in map(sides.listed.__getitem__, gathering[2 * bool(job.reduce) :]):
        arguments += ids.data_ptr(), ids.stride(0), rows
    forms, packed, aligned = [Operand(NUMBER)] * len(operands), list[Tensor](), features[-1]
    for number in used:
        if (place := job.places[number]) == NUMBER:
            arguments.append(operands[number])
            continue
        tensor = operands[number]
        varies = tuple([tensor.shape[axis] > 1 for axis in axes]) or (False,)
        if varies[-1] and tensor.stride(axes[-1]) != 1:
            packed.append(tensor := tensor.contiguous())
        strides = [
            tensor.stride(0),
            *[tensor.stride(axis) for axis, does in zip(axes[:-1], varies, strict=False) if does],
        ]
        arguments += (address := tensor.data_ptr()), *strides
        if varies[-1]:
            aligned = math.gcd(aligned, address // tensor.element_size(), *strides)
        forms[number] = Operand(gathering.index(place) if place >= 0 else place, DTYPES[tensor.dtype], varies)
    is_double = torch.float64 in job.dtypes or any(each.dtype == "float64" for each in forms)
    summed = math.prod(job.features[len(job.features) - job.summed_axes :])
    dtypes = tuple(map(DTYPES.__getitem__, job.dtypes))
    vector = math.gcd(aligned, _PACK_BYTES // (8 if is_double else 4))
    kernel = Kernel(job.terms, dtypes, tuple(forms), len(gathering), features, vector, job.reduce, summed, is_double)
    like, rows = sides.listed[0].ids, job.shape[0] if job.reduce else 1 << sides.edges.bit_length()
    outputs = [like.new_empty(job.shape, dtype=each) for each in job.dtypes]
    launch = _launch(sides.device, kernel, rows, sides.long_blocks * bool(job.reduce))
    launch(sides.stream, *arguments, *[each.data_ptr() for each in outputs])
    return outputs
