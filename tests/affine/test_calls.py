"""What `at.kernel` does with its operands."""

import subprocess
import sys

import numpy as np
import pytest

import autotune_lib as at

U = np.random.default_rng(0).random((9, 24))


def host(array):
    return array.get() if hasattr(array, "get") else array


def test_views_that_are_strided_or_misaligned(array):
    jacobi, padded, out = at.kernel("Jacobi2D"), array(np.pad(U, [(0, 0), (1, 0)])), array(np.zeros((9, 48)))
    jacobi(padded[:, 1:], out=out[:, ::2])
    np.testing.assert_allclose(host(out)[:, ::2], jacobi(U), rtol=1e-14)
    assert not host(out)[:, 1::2].any()


def test_one_call_prepares_any_layout_for_a_graph_capture(emulated, put):
    jacobi = at.kernel("jacobi_2d")
    out = jacobi(put(U))
    emulated.capturing = True
    assert jacobi(put(np.asfortranarray(U)), out) is out
    with pytest.raises(RuntimeError, match="before capturing"):
        jacobi(put(U.T))


def test_an_output_that_cannot_be_written():
    frozen = np.zeros_like(U)
    frozen.flags.writeable = False
    for out, message in [(frozen, "read-only"), (np.broadcast_to(np.zeros(24), U.shape), "broadcast")]:
        with pytest.raises(ValueError, match=message):
            at.kernel("jacobi_2d")(U, out)


def test_an_empty_result(array):
    assert host(at.kernel("gemm")(array(np.ones((0, 3))), array(np.ones((3, 2))))).shape == (0, 2)


@pytest.mark.parametrize(
    ("name", "operands", "error", "message"),
    [
        ("gemm", lambda a: (a(U), a(U)), ValueError, r"b has shape \(9, 24\): for this call it must be \(24, 24\)"),
        ("gemm", lambda a: (a(U), a(U.T, "float32")), TypeError, "b has dtype float32"),
        ("gemm", lambda a: (a(U, "int64"), a(U.T)), TypeError, "convert it to float32 or float64"),
        ("gemm", lambda a: (a(U[0]), a(U)), ValueError, r"it must be \[m, k\]"),
        ("gemm", lambda a: (a(U),), TypeError, "b is missing"),
        ("gemm", lambda a: (a(U), [[1]]), TypeError, "b is a list"),
        ("jacobi_2d", lambda a: [a(U)] * 2, ValueError, "out overlaps u"),
        ("jacobi_2d", lambda a: (a(U), a(U), a(U)), TypeError, "takes u, out"),
        ("conv_2d", lambda a: (a(U[:2]), a(U)), ValueError, "out would have the shape"),
        ("fdtd_2d", lambda a: (*[a(U)] * 3, None, None, None, "1"), TypeError, "source is a str"),
        ("2mm", lambda a: (a(U), a(U.T), a(U.T)), ValueError, r"in gemm\(a @ b, c, d\)"),
        ("atax", lambda a: (), ValueError, "neither a spec file nor one of our kernels: conv_2d"),
    ],
)
def test_bad_operands(array, name, operands, error, message):
    with pytest.raises(error, match=message):
        at.kernel(name)(*operands(array))


def test_a_kernel_in_c_refuses_gpu_arrays(starter, put):
    with pytest.raises(ValueError, match="is in C"):
        at.kernel(starter.c)(put(U, "float32"))


@pytest.mark.parametrize(
    ("vendor_us", "margin", "kernel"), [(9, 0.95, "gemm"), (0.5, 0.95, "cublas_gemm"), (0.5, 9, "gemm")]
)
def test_cublas_is_gemms_guardrail(emulated, tuner, autotune, put, vendor_us, margin, kernel):
    emulated.vendor_us, a = vendor_us, put(np.eye(32), "float32")
    assert at.kernel("gemm").explain(a, a).kernel == "cublas_gemm"
    sizes = ("--size", "m=32,n=32,k=32", "--dtype", "float32")
    autotune("tune", "gemm", *sizes, "--strategy", "hierarchical", "--max-evaluations", "1")
    with at.options(margin=margin):
        assert at.kernel("gemm").explain(a, a).kernel == kernel
        assert np.array_equal(at.kernel("gemm")(a, a).get(), np.eye(32))


@pytest.mark.gpu
@pytest.mark.parametrize("deterministic", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_torch_on_a_side_stream_and_in_a_graph(dtype, deterministic):
    torch = pytest.importorskip("torch")
    a, b = (torch.randn(shape, device="cuda", dtype=getattr(torch, dtype)) for shape in ((300, 77), (77, 130)))
    gemm, mvt, graph, stream = at.kernel("gemm"), at.kernel("mvt"), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with at.options(deterministic=deterministic):
        with torch.cuda.stream(stream):
            c, _ = gemm(a, b), mvt(a, b[:, 0], a[:, 0])
        with torch.cuda.graph(graph):
            gemm(a, b, c)
            x1, _ = mvt(a, b[:, 0], a[:, 0])
    a *= 2
    graph.replay()
    torch.testing.assert_close(c.double(), a.double() @ b.double(), rtol=0, atol=2e-4)
    torch.testing.assert_close(x1, c[:, 0], rtol=0, atol=2e-4)


@pytest.mark.gpu
@pytest.mark.parametrize("context", ["autoinit", "autoprimaryctx"])
def test_pycuda_arrays(context):
    pytest.importorskip("pycuda")
    program = f"""
import numpy, pycuda.{context}, autotune_lib as at
from pycuda.gpuarray import to_gpu
a, y = to_gpu(numpy.array([[1.0, 2], [3, 4]])), to_gpu(numpy.ones(2))
print([x.get().tolist() for x in at.kernel("mvt")(a, y, y)])
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[[3.0, 7.0], [4.0, 6.0]]"
