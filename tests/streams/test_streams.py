"""Threads, streams and captures on a real GPU."""

import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import autotune_lib as at
from autotune_lib.gpu.driver import visible_gpus
from tests.streams.conftest import LENGTHS, NODES, hub_edges, hubs, is_product

pytestmark = pytest.mark.gpu


def stream_of(cupy, kind):
    return cupy.cuda.Stream(non_blocking=True) if kind == "own" else getattr(cupy.cuda.Stream, kind)


def test_a_call_leaves_the_stream_and_the_allocator_alone(cupy):
    stream, allocator = cupy.cuda.Stream(non_blocking=True).use(), cupy.cuda.get_allocator()
    try:
        A = hubs(cupy, 2)
        assert is_product(A @ cupy.ones(NODES), 2) and A.T.to_scipy().nnz == A.nnz
        assert (cupy.cuda.get_current_stream().ptr, cupy.cuda.get_allocator()) == (stream.ptr, allocator)
    finally:
        cupy.cuda.Stream.null.use()


def test_a_matrix_waits_for_its_inputs_and_for_no_other_stream(cupy, spin):
    base, other, x = hubs(cupy, 1), cupy.cuda.Stream(non_blocking=True), cupy.ones(NODES)
    for kind in ("own", "ptds", "null"):
        with stream_of(cupy, kind):
            values = cupy.zeros(base.nnz)
            spin(50)
            values.fill(3)
            assert is_product(base.with_values(values) @ x, 3)
    with other:
        spin(1500)
    assert is_product(base.with_values(values) @ x, 3) and not other.done
    other.synchronize()


@pytest.mark.parametrize("kind", ["own", "ptds", "null"])
def test_a_dropped_matrix_outlasts_its_queued_kernel(cupy, spin, kind):
    base, x, y = hubs(cupy, 1), cupy.ones((NODES, 8), "float32"), cupy.zeros((NODES, 8), "float32")
    twos, threes = (np.full(base.nnz, value, "float32") for value in (2, 3))
    cupy.cuda.Stream.null.synchronize()
    with stream_of(cupy, kind) as stream, at.options(deterministic=True), ThreadPoolExecutor(1) as loader:
        at.spmm(A := base.with_values(twos), x, out=y)
        spin(500)
        at.spmm(A, x, out=y)
        del A
        gc.collect()
        others = list(loader.map(base.with_values, [threes] * 8))
        stream.synchronize()
        assert is_product(y, 2) and len(others) == 8


@pytest.mark.parametrize("kind", ["own", "ptds"])
def test_threads_that_share_a_plan_share_no_workspace(cupy, spin, kind):
    xs = [cupy.full((NODES, 32), k + 1, "float32") for k in range(4)]
    outs = [[cupy.zeros((NODES, 32), "float32") for _ in range(40)] for _ in xs]
    with at.options(deterministic=True):
        plan, together = at.plan("spmm", hubs(cupy, 1), xs[0]), threading.Barrier(4, timeout=60)
    cupy.cuda.Stream.null.synchronize()

    def work(k):
        with stream_of(cupy, kind) as stream:
            together.wait()
            spin(100)  # the calls queue up behind it, and then run side by side
            for out in outs[k]:
                plan(xs[k], out=out)
            stream.synchronize()
            return all(is_product(out, k + 1) for out in outs[k])

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(4)))


def test_a_graph_outlives_its_matrix_and_the_copies_of_its_operands(cupy):
    A, x, y = hubs(cupy, 2), cupy.ones((8, NODES), "float32").T, cupy.zeros((NODES, 8), "float32")
    at.spmm(A, x)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        cupy.cuda.Stream.null.synchronize()
        stream.begin_capture()
        at.spmm(A, x, out=y)
        graph = stream.end_capture()
        del A
        gc.collect()
        bystander, others = cupy.zeros((NODES, 8), "float32"), [hubs(cupy, value) for value in (3, 5, 7)]
        assert all(is_product(each @ x, value) for each, value in zip(others, (3, 5, 7), strict=True))
        graph.launch()
        assert is_product(y, 2) and not bystander.any()


def test_graphs_from_one_stream_replay_side_by_side(cupy, spin):
    xs, ys = ([cupy.full((NODES, 32), k + 1, "float32") for k in range(2)] for _ in "xy")
    with at.options(deterministic=True):
        plan, graphs = at.plan("spmm", hubs(cupy, 1), xs[0]), []
    totals, streams = [cupy.zeros_like(y) for y in ys], [cupy.cuda.Stream(non_blocking=True) for _ in ys]
    totals[0] += 0 * ys[0]
    cupy.cuda.Stream.null.synchronize()
    with streams[0]:
        for x, y, total in zip(xs, ys, totals, strict=True):
            streams[0].begin_capture()
            spin(50)
            for _ in range(100):
                total += plan(x, out=y)
            graphs.append(streams[0].end_capture())
    for graph, stream in zip(graphs, streams, strict=True):
        graph.launch(stream)
    for k, (total, stream) in enumerate(zip(totals, streams, strict=True)):
        stream.synchronize()
        assert is_product(total, 100 * (k + 1))


@pytest.mark.parametrize("is_blocking", [False, True])
@pytest.mark.parametrize("mode", ["ThreadLocal", "Global"])
def test_nothing_spoils_another_thread_s_capture(cupy, spin, mode, is_blocking):
    edges, x, y = list(map(cupy.asarray, hub_edges())), *(cupy.ones((NODES, 4), "float32") for _ in "xy")
    matrices, fresh = [hubs(cupy, 2)], cupy.cuda.Stream(non_blocking=True)
    at.spmm(matrices[0], x, out=y)
    cupy.cuda.Stream.null.synchronize()

    def work():
        matrices.append(at.SparseMatrix.from_edges(*edges, shape=(NODES, NODES)))
        with fresh:
            at.spmm(matrices.pop(0), x, out=y)
            with at.options(mode="probe", probe_ms=1):
                at.spmm(matrices[0].T.T, x, out=y)
        return matrices.pop().T.to_scipy().sum(axis=0)

    with ThreadPoolExecutor(1) as other, cupy.cuda.Stream(non_blocking=not is_blocking) as stream:
        stream.begin_capture(getattr(cupy.cuda.runtime, f"streamCaptureMode{mode}"))
        try:
            spin(0)
            lengths = other.submit(work).result()
        finally:
            stream.end_capture()
    fresh.synchronize()
    assert is_product(y, 1) and np.array_equal(lengths, LENGTHS)


def test_a_matrix_is_not_made_inside_a_capture(cupy, spin):
    edges = list(map(cupy.asarray, hub_edges()))
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        with pytest.raises(RuntimeError, match="make it before"):
            at.SparseMatrix.from_edges(*edges)
        stream.end_capture()


@pytest.mark.skipif(len(visible_gpus()) < 2, reason="needs two GPUs")
def test_a_call_runs_on_its_operand_s_gpu(cupy):
    A = hubs(cupy, 2)
    with cupy.cuda.Device(1):
        x, out = cupy.ones((4, NODES)).T, cupy.zeros((4, NODES)).T
    for y in (A @ x, A @ x[:, 0], at.spmm(A, x, out=out)):
        assert (y.device.id, cupy.cuda.Device().id) == (1, 0) and is_product(y, 2)
