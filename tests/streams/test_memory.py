"""Memory comes back when its matrix and its graphs are gone, and is found when the GPU is full."""

import copy
import gc
import pickle
import time

import numpy as np
import pytest

import autotune_lib as at
from autotune_lib.gpu.memory import Pool
from tests.streams.conftest import NODES, hubs, is_product

pytestmark = pytest.mark.gpu


def held_mb(device):
    return sum(pool.used_bytes() + pool.free_bytes() for pool in (device._kept, device._scratch)) / 2**20


def comes_true(condition):
    """Memory goes back on another thread. The limit only ends a test that has failed."""
    deadline = time.monotonic() + 30
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)
    return condition()


@pytest.fixture
def usual_mb(device):
    """What earlier tests have left, and the most that may be kept beside it."""
    device.empty_caches()
    return held_mb(device) + 64


def large(cupy):
    entries = cupy.arange(8_000_000, dtype="int32")
    A = at.SparseMatrix.from_edges(entries // 16, entries % 500_000, cupy.full(len(entries), 2.0), (500_000, 500_000))
    return [A, *(A.with_values(cupy.full(A.nnz, 3.0)) for _ in range(4))]


@pytest.mark.parametrize("busy_ms", [0, 300])
def test_dropped_matrices_give_their_memory_back(device, cupy, spin, usual_mb, busy_ms):
    matrices, x = large(cupy), cupy.ones(500_000)
    y = matrices[0] @ x
    assert held_mb(device) > usual_mb + 200
    spin(busy_ms)
    at.spmv(matrices[0], x, out=y)
    del matrices
    assert comes_true(lambda: held_mb(device) <= usual_mb) and (y == 32).all()


def test_no_temporary_waits_for_the_next_set_up(device, cupy, usual_mb):
    large(cupy)
    assert comes_true(lambda: held_mb(device) <= usual_mb)


def test_a_graph_s_memory_lasts_as_long_as_the_graph(device, cupy, usual_mb):
    A, x = large(cupy)[0], cupy.ones(500_000)
    y = A @ x
    with cupy.cuda.Stream() as stream:
        stream.begin_capture()
        at.spmv(A, x, 2.0, out=y)
        graph = stream.end_capture()
    del A
    gc.collect()
    with_graph = device.kept_bytes()
    graph.launch()
    del graph
    assert comes_true(lambda: device.kept_bytes() < with_graph - 2**25 and held_mb(device) <= usual_mb)
    assert (y == 64).all()


def test_streams_that_come_and_go_leave_no_workspaces(device, cupy):
    x, held = cupy.ones((NODES, 32), "float32"), []
    with at.options(deterministic=True):
        plan, y = at.plan("spmm", hubs(cupy, 1), x), cupy.zeros_like(x)
    gc.collect()
    for _ in range(20):
        with cupy.cuda.Stream() as stream:
            plan(x, out=y)
            stream.synchronize()
        held.append(device.kept_bytes())
    assert held[-1] <= held[0] and is_product(y, 1)


def test_a_failed_allocation_is_tried_again_with_the_caches_empty(cupy, monkeypatch):
    torch, allocate = pytest.importorskip("torch"), Pool.allocate
    values, A = np.full(hubs(cupy, 1).nnz, 2.0), hubs(cupy, 1)
    torch.empty(2**28, dtype=torch.uint8, device="cuda"), cupy.empty(2**28, "uint8")

    def cached():
        return torch.cuda.memory_reserved(), cupy.get_default_memory_pool().total_bytes()

    def has_room(full=cached()):  # noqa: B008
        return all(now <= before - 2**28 for now, before in zip(cached(), full, strict=True))

    monkeypatch.setattr(Pool, "allocate", lambda *arguments: allocate(*arguments) if has_room() else None)
    changed = A.with_values(values)
    monkeypatch.setattr(Pool, "allocate", lambda *_: None)
    with pytest.raises(MemoryError):
        A.with_values(values)
    monkeypatch.setattr(Pool, "allocate", allocate)
    assert is_product(changed @ cupy.ones(NODES), 2)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda A: pickle.loads(pickle.dumps(A))])
def test_a_copy_lives_in_our_own_memory(device, cupy, duplicate):
    A = duplicate(hubs(cupy, 2))
    assert device.is_kept(A._state.matrix.values) and is_product(A @ cupy.ones(NODES), 2)
