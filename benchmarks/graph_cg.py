"""The strongest simple rival of our conjugate gradients: cuSPARSE and cuBLAS with device scalars, in a CUDA graph."""

from contextlib import suppress
from functools import partial
from typing import Any

import autotune_lib as at
from autotune_lib.gpu.arrays import device_of
from autotune_lib.gpu.device import open_device
from autotune_lib.gpu.graph import CapturedGraph
from autotune_lib.gpu.kernel import Geometry
from autotune_lib.gpu.launcher import launcher
from autotune_lib.gpu.timing import CAREFUL, time_us
from autotune_lib.matrix.formats.stored import Unsuitable
from autotune_lib.ops.case import Case
from autotune_lib.ops.spmv import SPMV_ALGORITHMS
from autotune_lib.programs.device_matrix import DeviceMatrix, own_arrays
from autotune_lib.programs.vendor import vendor_program

_STEPS, _WORKSPACE_BYTES = 12, 2**25  # steps in a graph, and between two looks at the residual
_RATIO = """
extern "C" __global__ void ratio(double* result, const double* above, const double* below) {
    result[1] = -(result[0] = *above / *below);
}"""


class GraphCg:
    """Finding cuSPARSE's fastest algorithm and preparing its format happen here, outside the time of a solve."""

    def __init__(self, A: at.SparseMatrix) -> None:
        from nvmath.bindings import cublas

        matrix, launches = A._state.matrix, {}
        self._device = device = open_device(device_of(matrix.indptr))
        self._cublas, self._handle = cublas, cublas.create()
        cublas.set_pointer_mode(self._handle, cublas.PointerMode.DEVICE)
        self._recorded = device.xp.cuda.Stream(non_blocking=True)
        self._workspace = device.xp.empty(_WORKSPACE_BYTES, "uint8")
        self._ratio = launcher(device, device.compile(_RATIO, "ratio"), Geometry(1, 1), [], "QQQ")
        with device.setup():
            device_matrix, vectors = (
                DeviceMatrix(device, matrix, own_arrays(matrix)),
                device.xp.ones((2, matrix.shape[0])),
            )
            for name in SPMV_ALGORITHMS:
                with suppress(Unsuitable):
                    launches[name] = vendor_program(
                        device_matrix, Case("spmv", "float64", "weighted"), name
                    ).with_workspace()
                    launches[name](device.stream, *map(device.address, vectors), 1.0, 0.0)
            timed = [
                partial(lambda f, stream: f(stream, *map(device.address, vectors), 1.0, 0.0), f)
                for f in launches.values()
            ]
            self.kernel = min(zip(time_us(device, timed, device.stream, CAREFUL), launches, strict=True))[1]
        self._multiply = launches[self.kernel]

    def solve(self, b: Any, rtol: float) -> Any:
        device, xp, cublas, handle, count = self._device, self._device.xp, self._cublas, self._handle, len(b)
        arrays, scalars = (xp.zeros_like(b), b.copy(), b.copy(), xp.empty_like(b)), xp.zeros(5)
        (x, r, p, q), first = map(device.address, arrays), device.address(scalars)
        squares, (curvature, factor, negative) = (first, first + 8), (first + 16, first + 24, first + 32)

        def steps(stream: int) -> None:
            cublas.set_stream(handle, stream)
            cublas.set_workspace(handle, device.address(self._workspace), _WORKSPACE_BYTES)
            for old, new in [squares, squares[::-1]] * (_STEPS // 2):
                self._multiply(stream, p, q, 1.0, 0.0)
                cublas.ddot(handle, count, p, 1, q, 1, curvature)
                self._ratio(stream, factor, old, curvature)
                cublas.daxpy(handle, count, factor, p, 1, x, 1)
                cublas.daxpy(handle, count, negative, q, 1, r, 1)
                cublas.ddot(handle, count, r, 1, r, 1, new)
                self._ratio(stream, factor, new, old)
                cublas.dscal(handle, count, factor, p, 1)
                cublas.daxpy(handle, count, device.address(one), r, 1, p, 1)

        scalars[0], one = b @ b, xp.ones(1)
        graph, enough = (
            CapturedGraph(steps, 1, xp.cuda.get_current_stream().ptr, self._recorded.ptr),
            rtol**2 * float(scalars[0]),
        )
        while scalars.get()[0] > enough:
            graph.replay()
        return arrays[0]
