"""What only a real GPU shows: streams, graph capture, other libraries' arrays, memory and the benchmark."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from cuda.bindings import driver

import autotune_lib as at
from autotune_lib import paths
from autotune_lib.api.sparse_matrix import wrap
from autotune_lib.gpu.driver import checked
from autotune_lib.matrix.generators import Hubs, Stencil
from autotune_lib.ops import OPERATIONS
from autotune_lib.programs import verification
from autotune_lib.programs.candidate import Candidate
from autotune_lib.runtime import ladder
from autotune_lib.selection import sources
from autotune_lib.selection.choice import Basis, Choice
from tests.kernels.dense_runner import default_of
from tests.kernels.spmv_runner import Runner
from tests.matrices import SMALL, signed

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("ignore:Sparse")]

HUBS = Hubs(generate="hubs", nodes=50_000, degree=3, hubs=4, hub_degree=30_000)
SLOW_FILL = """extern "C" __global__ void fill(double* x) {
    for (long long start = clock64(); clock64() - start < 200000000;);
    x[threadIdx.x] = threadIdx.x + 1;
}"""


@pytest.fixture
def cupy(device):
    return device.xp


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(params=["ours", "cusparse_csr_alg1", "cusparse_coo_alg2"])
def _either_kernel(request, monkeypatch):
    if request.param != "ours":
        force(monkeypatch, request.param)


def force(monkeypatch, kernel):
    """Even an algorithm that flushes subnormal sums, which would otherwise serve no float32."""
    monkeypatch.setattr(ladder, "starts_at_the_bottom", lambda *_: False)
    monkeypatch.setattr(sources, "choices", lambda problem, *_: [Choice(default_of(problem, kernel), Basis.RECORD)])
    monkeypatch.setattr(verification, "is_exact", lambda *_: True)


def run(*arguments):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(paths.ROOT), *sys.path])}
    return subprocess.check_output([sys.executable, *arguments], env=environment, text=True)


@pytest.mark.parametrize("layout", ["csr", "csc", "coo"])
def test_cupy_matrices(cupy, layout):
    import cupyx.scipy.sparse

    A, x = at.SparseMatrix(cupyx.scipy.sparse.csr_matrix(SMALL).asformat(layout)), cupy.asarray([1.0, 2, 3])
    assert ((A @ x).tolist(), (A.T @ x).tolist(), (A @ x.get()).tolist()) == ([7, 0, 18], [1, 9, 14], [7, 0, 18])
    assert (A.with_values(cupy.ones(4)) @ x).tolist() == [4, 0, 5]


@pytest.mark.parametrize("layout", ["to_sparse_csr", "to_sparse_csc", "to_sparse_coo"])
def test_torch_matrices(torch, layout):
    A = at.SparseMatrix(getattr(torch.tensor(SMALL.toarray(), device="cuda"), layout)())
    y = A @ torch.tensor([1.0, 9, 2, 9, 3], device="cuda")[::2]
    assert (y.is_cuda, y.dtype, y.tolist()) == (True, torch.float32, [7, 0, 18])


@pytest.mark.parametrize("context", ["autoinit", "autoprimaryctx"])
def test_pycuda_arrays(context):
    pytest.importorskip("pycuda")
    program = f"""
import numpy, pycuda.{context}, pycuda.gpuarray, autotune_lib as at
A = at.SparseMatrix.from_edges([0, 0, 2, 2], [0, 2, 1, 2], [1, 2, 3, 4])
x = pycuda.gpuarray.to_gpu(numpy.array([1.0, 2, 3]))
y = at.spmv(A, x, beta=1, out=A @ x)
strided = A @ pycuda.gpuarray.to_gpu(numpy.array([1.0, 9, 2, 9, 3, 9]))[::2]
X = pycuda.gpuarray.to_gpu(numpy.ones((3, 2)))
assert (A @ X).get().tolist() == [[3, 3], [0, 0], [7, 7]]
print(type(y).__name__, y.get().tolist(), strided.get().tolist())
"""
    assert run("-c", program).strip() == "GPUArray [14.0, 0.0, 36.0] [7.0, 0.0, 18.0]"


@pytest.mark.usefixtures("_either_kernel")
def test_cupys_current_stream_is_followed(cupy):
    A = at.SparseMatrix(SMALL)
    with cupy.cuda.Stream(non_blocking=True):
        for _ in ("the call that sets up", "a later one"):
            x = cupy.zeros(3)
            cupy.RawKernel(SLOW_FILL, "fill")((1,), (3,), (x,))
            assert (A @ x).tolist() == [7, 0, 18]


@pytest.mark.usefixtures("_either_kernel")
def test_torchs_current_stream_is_followed(torch):
    A, values = at.SparseMatrix(SMALL), torch.tensor([1.0, 2, 3], device="cuda")
    with torch.cuda.stream(torch.cuda.Stream()):
        for factor in (1, 2):
            x = torch.zeros(3, device="cuda")
            torch.cuda._sleep(200_000_000)
            x += factor * values
            assert (A @ x).tolist() == [7 * factor, 0, 18 * factor]


def test_streams_do_not_share_a_workspace(cupy):
    A = wrap(HUBS.build(np))
    xs = [cupy.full(A.shape[1], k + 1.0) for k in range(4)]
    streams, results = [cupy.cuda.Stream(non_blocking=True) for _ in xs], []
    for _ in range(50):
        for k, (stream, x) in enumerate(zip(streams, xs, strict=True)):
            with stream:
                results.append((k + 1, A @ x))
    cupy.cuda.Device().synchronize()
    lengths = A.to_scipy().sum(axis=1)
    assert all(np.array_equal(y.get(), factor * lengths) for factor, y in results)


@pytest.mark.usefixtures("_either_kernel")
def test_graph_capture(torch):
    A, x = wrap(HUBS.build(np)), torch.ones(HUBS.nodes, device="cuda")
    with torch.cuda.graph(torch.cuda.CUDAGraph()), pytest.raises(RuntimeError, match="once before the capture"):
        A @ (x + 0)
    at.plan("spmv", A, x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = A @ x
    for factor in (2, 4):
        x *= 2
        graph.replay()
        assert np.array_equal(y.cpu(), factor * A.to_scipy().sum(axis=1))


def test_deterministic_mode_gives_the_same_bits_in_two_processes():
    program = """
import cupy, numpy, autotune_lib as at
values, x = numpy.random.default_rng(0).normal(size=(2, 100_000)).astype("float32")
A = at.SparseMatrix.from_edges([0] * len(x), range(len(x)), values)
with at.options(deterministic=True):
    print(*{(A @ cupy.asarray(x)).get().tobytes().hex() for _ in range(50)})
"""
    first = run("-c", program)
    assert len(first.split()) == 1 and run("-c", program) == first


def test_a_plan_keeps_only_its_format(device, cupy):
    matrix, x = Stencil(generate="stencil", points=7, side=64).build(np), cupy.asarray(signed(64**3))
    device.empty_caches()
    before = device.kept_bytes()
    plan = at.plan("spmv", wrap(matrix), x)
    assert plan.explanation.kernel == "spmv_dia"
    assert device.kept_bytes() - before == pytest.approx(7 * 64**3 * 8 + 4 * matrix.nnz, rel=0.01)
    del plan
    assert device.kept_bytes() == before


@pytest.mark.parametrize("algorithm", ["cusparse_csr_alg1", "cusparse_csr_alg2", "cusparse_coo_alg1"])
def test_cusparse_on_split_rows(device, algorithm):
    Runner(device, Candidate(algorithm), HUBS.build(np), "float64").check()


def test_bench_and_doctor(tmp_path):
    (tmp_path / "c.yaml").write_text("matrices: [{generate: stencil, points: 5, side: 40}]\ndtypes: float32")
    assert "cuSPARSE's best" in run("-m", "autotune_lib", "bench", "c.yaml", "--output", "b.jsonl")
    line = json.loads((tmp_path / "b.jsonl").read_text())
    assert line["vendor_us"] == min(line["all_vendor_us"].values()) and len(line["all_vendor_us"]) == 7
    assert "ok       compiler" in run("-m", "autotune_lib", "doctor")


def test_another_context_or_none_may_be_current(device, cupy):
    A, x, y = at.SparseMatrix(SMALL), cupy.asarray([1.0, 2, 3]), cupy.zeros(3)
    plan = at.plan("spmv", A, x)
    with ThreadPoolExecutor(1) as thread:
        thread.submit(plan, x, out=y).result()
    assert y.tolist() == [7, 0, 18]
    other = checked(driver.cuCtxCreate(*[None] * (driver.CUDA_VERSION >= 13000), 0, 0))
    try:
        plan(x, 2.0, out=y)
    finally:
        driver.cuCtxDestroy(other)
    assert y.tolist() == [14, 0, 36]


@pytest.mark.parametrize("kernel", ["spmm_rows", "spmm_short", "sddmm_rows", "sddmm_balanced", "attention_fused"])
def test_offsets_past_four_gigabytes(device, cupy, monkeypatch, kernel):
    force(monkeypatch, kernel)
    last, op = 2**23, kernel.split("_")[0]
    A, x = at.SparseMatrix.from_edges([last], [last]), cupy.zeros((last + 1, 256), "float16")
    x[last] = 7
    result = getattr(at, op)(A, *[x] * {"spmm": 1, "sddmm": 2, "attention": 3}[op])
    assert result[-1].tolist() == (49 * 256 if op == "sddmm" else [7] * 256)
    assert op == "sddmm" or not result[:-1].any()


def test_plans_share_the_matrix_and_hold_nothing_of_size_nnz_times_width(device, cupy):
    nodes = 200_000
    A, x = at.SparseMatrix.from_edges(cupy.arange(nodes), cupy.arange(nodes)), cupy.ones((nodes, 64))
    device.empty_caches()
    before = device.kept_bytes()
    assert (at.sddmm(A, x, x) == 64).all() and (at.attention(A, x, x, A @ x) == 1).all()
    assert device.kept_bytes() - before < 3 * 16 * nodes


def test_attention_on_a_side_stream_and_in_a_graph(torch):
    A, q = wrap(HUBS.build(np)), torch.randn(HUBS.nodes, 2, 8, device="cuda")
    v, graph = torch.ones_like(q), torch.cuda.CUDAGraph()
    with torch.cuda.stream(torch.cuda.Stream()):
        for factor in (2, 4):
            torch.cuda._sleep(100_000_000)
            v *= 2
            assert torch.allclose(at.attention(A, q, q, v), torch.tensor(float(factor)))
    with torch.cuda.graph(graph):
        out = at.attention(A, q, q, v)
    v *= 2
    graph.replay()
    assert torch.allclose(out, torch.tensor(8.0))


@pytest.mark.parametrize("kernel", [*OPERATIONS["spmm"].vendor_kernels, "cusparse_sddmm"])
def test_cusparse_gets_aligned_copies_of_views(cupy, monkeypatch, kernel):
    force(monkeypatch, kernel)
    A, numbers = at.SparseMatrix(SMALL), cupy.arange(13, dtype="float32")
    x, entries = numbers[1:10].reshape(3, 3), numbers[1:5]
    if kernel == "cusparse_sddmm":
        assert at.sddmm(A, x, x, out=cupy.zeros(5, "float32")[1:]).tolist() == [14, 50, 122, 194]
    else:
        assert at.spmm(A, x, entries).tolist() == [[15, 18, 21], [0, 0, 0], [40, 47, 54]]


@pytest.mark.parametrize("op", ["spmv", "spmm", "sddmm", "attention"])
def test_the_vendor_s_algorithm_that_serves_keeps_subnormal_sums(cupy, op):
    A, x = wrap(HUBS.build(np)), np.full((HUBS.nodes, 4), 1e-42, "float32")
    ones = np.ones_like(x)
    operands = {"spmv": [x[:, 0].copy()], "spmm": [x], "sddmm": [x, ones], "attention": [ones, ones, x * 1e3]}[op]
    with at.options(mode="replay"):
        found = getattr(at, op)(A, *map(cupy.asarray, operands)).get()
        assert at.explain(op, A, *map(cupy.asarray, operands)).basis == "vendor"
    np.testing.assert_allclose(found, getattr(at, op)(A, *operands), rtol=0.05 if op == "attention" else 0)


def test_to_edges_gives_cupy_arrays(cupy):
    edges = [cupy.asarray(each) for each in ([2, 0, 2], [1, 0, 1], [1.5, 2, 3])]
    A = at.SparseMatrix.from_edges(*edges)
    assert [each.get().tolist() for each in A.T.to_edges()] == [[1, 0, 1], [2, 0, 2], [1.5, 2, 3]]


def test_a_kernel_finds_the_headers_of_cuda_and_cccl(device):
    source = '#include <cuda_fp16.h>\n#include <cuda/std/limits>\nextern "C" __global__ void k(__half* x) { *x = 1; }'
    assert device.compile(source, "k").kernel.num_regs
