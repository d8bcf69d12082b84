"""What the affine kernels compute. Each takes `xp`, so it runs where its operands are."""

from types import ModuleType
from typing import Any


def gemm(xp: ModuleType, a: Any, b: Any) -> Any:
    return xp.matmul(a, b)


def mvt(xp: ModuleType, a: Any, y1: Any, y2: Any) -> Any:
    return xp.matmul(a, y1), xp.matmul(y2, a)


def jacobi_2d(xp: ModuleType, u: Any) -> Any:
    out = xp.copy(u)
    out[1:-1, 1:-1] = 0.2 * (u[1:-1, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] + u[:-2, 1:-1] + u[2:, 1:-1])
    return out


def fdtd_2d(xp: ModuleType, ex: Any, ey: Any, hz: Any, source: float) -> Any:
    ex, ey, hz = map(xp.copy, (ex, ey, hz))
    ey[:1] = source
    ey[1:] -= 0.5 * (hz[1:] - hz[:-1])
    ex[:, 1:] -= 0.5 * (hz[:, 1:] - hz[:, :-1])
    hz[:-1, :-1] -= 0.7 * (ex[:-1, 1:] - ex[:-1, :-1] + ey[1:, :-1] - ey[:-1, :-1])
    return ex, ey, hz


def heat_3d(xp: ModuleType, u: Any) -> Any:
    out, inside = xp.copy(u), (slice(1, -1),) * 3
    for axis in range(3):
        lower, upper = (u[(*inside[:axis], part, *inside[axis + 1 :])] for part in (slice(-2), slice(2, None)))
        out[inside] += 0.125 * (lower - 2 * u[inside] + upper)
    return out


def conv_2d(xp: ModuleType, image: Any, weights: Any) -> Any:
    (height, breadth), (rows, cols) = weights.shape, image.shape
    out = xp.zeros((rows - height + 1, cols - breadth + 1), image.dtype)
    for p in range(height):
        for q in range(breadth):
            out += weights[p, q] * image[p : p + out.shape[0], q : q + out.shape[1]]
    return out


def mttkrp(xp: ModuleType, tensor: Any, c: Any, d: Any) -> Any:
    planes, rows, cols = tensor.shape
    inner = xp.matmul(tensor.reshape(planes * rows, cols), d)
    return (inner.reshape(planes, rows, d.shape[1]) * c).sum(axis=1)
