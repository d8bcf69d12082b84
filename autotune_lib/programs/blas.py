"""The program in which cuBLAS stands in for a kernel on plain arrays."""

import math
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import numpy as np

from autotune_lib.gpu import cublas
from autotune_lib.gpu.device import Device
from autotune_lib.matrix.formats.stored import Unsuitable
from autotune_lib.programs.program import Launch, Program, RoutineNode
from autotune_lib.specs.array_file import ArrayFile
from autotune_lib.specs.shapes import shapes_of
from autotune_lib.specs.space import Space


def gemm_program(
    device: Device, space: Space[ArrayFile], slots: Mapping[str, str], bind_own: Callable[[], Launch]
) -> Program:
    """cuBLAS leaves out what it would multiply by 0, a NaN too. So the spec's own kernel takes such a factor."""
    file, gemm, own = space.spec.file, space.spec.file.gemm, cache(bind_own)
    assert gemm
    m, n, k = map(int, space.evaluate([gemm.m, gemm.n, gemm.k], {}))
    shapes = shapes_of(file, {name: int(space.variables[name]) for name in file.sizes}, space.default())
    if [math.prod(shapes[each]) for each in (gemm.a, gemm.b, gemm.c)] != [m * k, k * n, m * n] or min(m, n, k) < 0:
        raise Unsuitable(f"the arrays of {file.name} do not have the sizes that its `vendor` gives")

    def prepare() -> Launch:
        multiply = cublas.Gemm(device, space.dtype, m, n, k, "a" in gemm.transposed, "b" in gemm.transposed)

        def launch(stream: int, *values: Any) -> None:
            named: dict[str | float, Any] = dict(zip(slots, values, strict=True))
            if m * n and all(_is_plain(named[each], space.dtype) for each in gemm.given_factors):
                factors = (named.get(each, each) for each in (gemm.alpha, gemm.beta))
                multiply(stream, named[gemm.a], named[gemm.b], named[gemm.c], *factors)
            else:
                own()(stream, *values)

        return launch

    return Program(device, slots, [RoutineNode(prepare, [*slots])])


def _is_plain(factor: float, dtype: str) -> bool:
    return 0 < abs(np.dtype(dtype).type(factor)) < math.inf
