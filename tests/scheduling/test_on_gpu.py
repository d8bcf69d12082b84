"""What the scheduler may not disturb on a real GPU, and what it may assume of cuSPARSE."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import autotune_lib as at
from autotune_lib.api.sparse_matrix import wrap
from autotune_lib.matrix.features import features_of
from autotune_lib.matrix.generators import Hubs, Uniform
from autotune_lib.ops import OPERATIONS
from autotune_lib.ops.sparse import Request
from autotune_lib.programs.candidate import Candidate
from autotune_lib.programs.device_matrix import DeviceMatrix
from autotune_lib.programs.problem import Problem
from autotune_lib.tuning import finals
from tests.matrices import with_row_lengths

pytestmark = pytest.mark.gpu

HUBS = Hubs(generate="hubs", nodes=20_000, degree=3, hubs=4, hub_degree=1000).build(np)


@pytest.mark.parametrize(
    ("op", "dtype"), [(op, dtype) for op in ("spmv", "spmm", "sddmm") for dtype in OPERATIONS[op].dtypes]
)
@pytest.mark.parametrize("repeats", [False, True])
def test_the_vendors_that_we_dispatch_take_unsorted_and_repeated_columns(device, op, dtype, repeats):
    matrix = with_row_lengths([3, 0, 40, 7] * 500 + [30_000], 300, distinct=not repeats)
    for row in np.split(matrix.indices, matrix.indptr[1:-1]):
        np.random.default_rng(0).shuffle(row)
    with device.setup():
        matrix = matrix.moved(device.xp)
        problem = Problem.of_matrix(
            DeviceMatrix(device, matrix), features_of(matrix), OPERATIONS[op].case(matrix, Request(dtype, 32))
        )
        vendors = list(map(Candidate, problem.operation.exact_vendors(problem.case)))
        entered = finals.enter(problem, problem.sample(), vendors, [])
    assert [each.candidate.kernel for each in entered if not each.is_right] == []
    assert entered or dtype == "bfloat16" or not vendors


@pytest.mark.parametrize("mode", ["auto", "online"])
def test_captures_between_calls_survive_background_work(mode):
    torch = pytest.importorskip("torch")
    A, x = wrap(HUBS), torch.ones(20_000, 8, device="cuda")
    expected, graphs = torch.tensor(A.to_scipy().sum(axis=1), device="cuda")[:, None], []
    with at.options(mode=mode, probe_ms=0.01):
        for _ in range(500):
            for _ in range(8):
                A @ x
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                y = A @ x
                time.sleep(0.02)
            graphs.append((graph, y))
            if len(at.explain("spmm", A, x).timings) > (5 if mode == "online" else 1):
                break
        else:
            pytest.fail("nothing was measured")
    for graph, y in graphs:
        y.zero_()
        graph.replay()
        assert (y == expected).all()


@pytest.mark.parametrize("mode", ["auto", "online"])
def test_threads_on_their_own_streams_may_wait_for_the_device(device, mode):
    cupy, A = device.xp, wrap(HUBS)
    expected = A.to_scipy().sum(axis=1)

    def work(factor):
        with at.options(mode=mode, probe_ms=0.01), cupy.cuda.Stream(non_blocking=True):
            x = cupy.full(20_000, float(factor))
            for _ in range(100_000):
                assert np.array_equal((A @ x).get(), factor * expected)
                cupy.cuda.Device().synchronize()
                if len(at.explain("spmv", A, x).timings) > 1:
                    return True

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(1, 5)))


def test_briefly_used_graphs_do_not_grow_device_memory(device):
    cupy, held = device.xp, []
    for seed in range(60):
        edges = Uniform(generate="uniform", nodes=5000, edges=50_000 + 99 * seed, seed=seed).build(np)
        A = at.SparseMatrix.from_edges(cupy.asarray(edges.entry_rows()), cupy.asarray(edges.indices), shape=edges.shape)
        assert (A @ cupy.ones((5000, 16), "float32")).sum() == 16 * A.nnz
        held.append(device._kept.used_bytes() + device._scratch.used_bytes())
    assert max(held[30:]) - max(held[:30]) < 1e6
