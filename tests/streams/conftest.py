import numpy as np
import pytest

import autotune_lib as at

SPIN = """extern "C" __global__ void spin(long long ns) {
    long long start, now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
    do { asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now)); } while (now - start < ns);
}"""
NODES = 6000
# Several blocks share each of the first rows, so their kernels need a workspace.
LENGTHS = np.where(np.arange(NODES) < 8, NODES, 3)


def hub_edges():
    rows = np.repeat(np.arange(NODES), LENGTHS)
    within = np.arange(len(rows)) - np.repeat(np.cumsum(LENGTHS) - LENGTHS, LENGTHS)
    return rows, (rows + within) % NODES


def hubs(cupy, value):
    """On the GPU. Row i of its product with ones is value * LENGTHS[i]."""
    rows, cols = map(cupy.asarray, hub_edges())
    return at.SparseMatrix.from_edges(rows, cols, cupy.asarray(np.full(len(rows), value, "float32")), (NODES, NODES))


def is_product(y, factor):
    return bool((factor * LENGTHS == y.get().T).all())


@pytest.fixture
def cupy(device):
    return device.xp


@pytest.fixture
def spin(cupy):
    """Keeps the current stream busy for so many milliseconds."""
    kernel = cupy.RawKernel(SPIN, "spin")
    kernel.compile()
    return lambda time_ms: kernel((1,), (1,), (np.int64(time_ms * 1e6),))
