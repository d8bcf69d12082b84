"""Threads that call, capture, replay and drop shared matrices at random."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import autotune_lib as at
from tests.streams.conftest import LENGTHS, NODES, hub_edges, hubs

pytestmark = pytest.mark.gpu

THREADS, ROUNDS, CALLS_EACH_ROUND = 4, 125, 20


class Worker:
    """Each call writes its own output, and a round's outputs are read only when all of its work is queued."""

    def __init__(self, cupy, spin, shared, seed):
        self.cupy, self.spin, self.shared, self.random = cupy, spin, shared, np.random.default_rng(seed)
        self.factor, self.edges = seed + 1, list(map(cupy.asarray, hub_edges()))
        self.vector, self.x = (cupy.full(shape, self.factor, "float32") for shape in (NODES, (NODES, 4)))
        self.outs = cupy.zeros((CALLS_EACH_ROUND, 4 * NODES), "float32")
        self.lasting = [cupy.cuda.Stream(non_blocking=True), cupy.cuda.Stream.ptds, cupy.cuda.Stream.null]

    def call(self, kind, A, value, out):
        """Returns what the start of `out` must then hold."""
        if kind == "spmv":
            at.spmv(A, self.vector, out=out[:NODES])
            return value * self.factor * LENGTHS
        if kind == "spmm":
            at.spmm(A, self.x, out=out.reshape(NODES, 4))
            return np.repeat(value * self.factor * LENGTHS, 4)
        at.attention(A, self.x, self.x, self.x, out=out.reshape(NODES, 4))
        return np.full(4 * NODES, self.factor)

    def replace(self, slot):
        value, A = int(self.random.integers(2, 50)), self.shared[slot][0]
        values = np.full(A.nnz, value, "float32")
        is_new = self.random.random() < 0.3
        self.shared[slot] = at.SparseMatrix.from_edges(*self.edges, values) if is_new else A.with_values(values), value
        if self.random.random() < 0.5:  # the chosen kernels have workspaces, and the first rung's have none
            for op, *operands in [("spmv", self.vector), ("spmm", self.x), ("attention", *[self.x] * 3)]:
                at.explain(op, self.shared[slot][0], *operands)

    def capture(self, kind, slot, out):
        cuda, (A, value) = self.cupy.cuda, self.shared[slot]
        with cuda.Stream(non_blocking=True) as stream:
            self.call(kind, A, value, out)
            out.fill(0)
            stream.synchronize()
            stream.begin_capture(cuda.runtime.streamCaptureModeThreadLocal)
            wanted = self.call(kind, A, value, out)
            return stream.end_capture(), wanted

    def round(self):
        cuda, wanted, marks, graphs = self.cupy.cuda, [], [], []
        for out in self.outs:
            kind, slot = self.random.choice(["spmv", "spmm", "attention"]), self.random.integers(len(self.shared))
            # A new stream is destroyed with its work still queued.
            with [*self.lasting, cuda.Stream(non_blocking=True)][self.random.integers(4)] as stream:
                if self.random.random() < 0.1:
                    graph, numbers = self.capture(kind, slot, out)
                    graphs.append((graph, stream))
                else:
                    if self.random.random() < 0.2:
                        self.spin(1)
                    numbers = self.call(kind, *self.shared[slot], out)
                    marks.append(stream.record())
                wanted.append(numbers)
            if self.random.random() < 0.04:
                with cuda.Stream(non_blocking=True):
                    self.replace(slot)
        while graphs:
            graph, stream = graphs.pop()
            graph.launch(stream)
            marks.append(stream.record())
        for mark in marks:
            mark.synchronize()
        with self.lasting[0]:
            found = self.outs.get()
            self.outs.fill(0)
            self.lasting[0].synchronize()
        return [np.allclose(row[: len(each)], each, rtol=1e-5) for row, each in zip(found, wanted, strict=True)]


def test_ten_thousand_calls_are_all_right(cupy, spin):
    shared = [(hubs(cupy, value), value) for value in (2, 3, 4)]
    workers = [Worker(cupy, spin, shared, seed) for seed in range(THREADS)]
    cupy.cuda.Stream.null.synchronize()
    with ThreadPoolExecutor(THREADS) as pool:
        verdicts = np.ravel(list(pool.map(lambda worker: [worker.round() for _ in range(ROUNDS)], workers)))
    assert (len(verdicts), int(verdicts.sum())) == (10_000, 10_000)
