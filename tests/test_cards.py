"""Cards that are unlike the H100, and machines whose caches cannot be written."""

import dataclasses
import errno
import itertools
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from cuda.bindings import driver as bindings

from autotune_lib import paths
from autotune_lib.cli.main import main
from autotune_lib.gpu import binary_cache, compiler, driver
from autotune_lib.gpu.device import Device
from autotune_lib.gpu.host import Host
from autotune_lib.matrix.features import FEATURE_NAMES
from autotune_lib.ops.case import Case
from autotune_lib.selection import cost_model
from autotune_lib.specs import table
from autotune_lib.specs.registry import catalogue
from autotune_lib.specs.space import Space
from autotune_lib.specs.spec_variables import L2_BYTES
from tests.emulation.device import GPU

WIDTHS = (8, 32, 64, 96, 112, 128, 144, 160, 192, 224, 256, 512)
V100 = dataclasses.replace(GPU, model="Tesla V100-SXM2-32GB", architecture=7)
PRODUCTS = """
import numpy as np, scipy.sparse, autotune_lib as at
from autotune_lib.gpu import device
from autotune_lib.linalg import cg
cupy = device.open_device(0).xp  # CuPy's own import fails where it cannot make its cache
for n in range(3000, 3020):
    S = scipy.sparse.diags_array([-1.0, 4.0, -1.0], offsets=[-1, 0, 1], shape=(n, n))
    A, x = at.SparseMatrix(S), cupy.arange(n, dtype="float64")
    for _ in range(1500 if n == 3000 else 3):
        y = A @ x
    assert np.allclose(y.get(), S @ x.get())
assert at.explain("spmv", A, x).kernel and np.allclose(cg(A, y, rtol=1e-12)[0].get(), x.get())
"""


def test_an_old_card_is_refused_by_name(monkeypatch, capsys):
    with pytest.raises(driver.GpuError, match=r"V100-SXM2-32GB has compute capability 7\.x, and 8\.0 or newer"):
        Device(V100)
    monkeypatch.setattr(driver, "visible_gpus", lambda: [V100])
    monkeypatch.setattr(sys, "argv", ["autotune", "doctor"])
    with pytest.raises(SystemExit):
        main()
    output = capsys.readouterr().out
    assert "V100" in output and "use a newer card" in output and "skipped  compiler" in output


def test_a_mig_instance_has_its_own_uuid_under_the_bindings_of_cuda_12(monkeypatch):
    fine = bindings.CUresult.CUDA_SUCCESS
    older = SimpleNamespace(
        cuDeviceGet=lambda index: (fine, index),
        cuDeviceGetName=lambda *_: (fine, b"A100 MIG 1g.5gb\0"),
        cuDeviceGetUuid=lambda _: (fine, SimpleNamespace(bytes=b"\x11" * 16)),
        cuDeviceGetUuid_v2=lambda _: (fine, SimpleNamespace(bytes=b"\x22" * 16)),
    )
    monkeypatch.setattr(driver, "driver", older)
    monkeypatch.setattr(driver, "_attribute", lambda *_: 8)
    assert driver._describe(0).uuid.startswith("GPU-2222")


@pytest.mark.parametrize("shared_kb", [99, 163, 227])
@pytest.mark.parametrize("name", [name for name, spec in catalogue().items() if "max_shared" in spec.path.read_text()])
def test_a_default_is_legal_wherever_any_configuration_is(name, shared_kb):
    spec, gpu = catalogue()[name], dataclasses.replace(GPU, max_shared_bytes=1024 * shared_kb)
    for dtype, width, variant in itertools.product(spec.file.dtypes, WIDTHS, ("weighted", "weighted,tf32")):
        case = Case(spec.file.operation, dtype, variant, 1 if spec.file.operation == "spmv" else width)
        space = Space(spec, dtype, case.variables(dict.fromkeys(FEATURE_NAMES, 100), gpu))
        assert space.is_legal(space.default()) or not table.legal(space).configurations(), case


@pytest.mark.parametrize("shared_kb", [99, 163, 227])
def test_panels_are_tried_on_a_large_graph(shared_kb):
    graph = dict.fromkeys(FEATURE_NAMES, 10**5) | {"nnz": 10**8, "row_mean": 1000}
    variables = Case("spmm", "float32", "weighted", 128).variables(
        graph, dataclasses.replace(GPU, max_shared_bytes=1024 * shared_kb)
    )
    assert table.worth_trying(Space(catalogue()["spmm_panels"], "float32", variables)).configurations()


def test_the_estimate_reads_the_size_of_l2():
    graph = {"rows": 100_000, "cols": 100_000, "nnz": 10**6, "dia_padding": 10**4, "multiprocessors": 82}
    rtx_3090, b200 = (cost_model.miss_share(graph | {L2_BYTES: mb * 2**20}, 512) for mb in (6, 126))
    assert rtx_3090 > 0.9 and b200 == 0


@pytest.mark.parametrize("fault", [errno.EROFS, errno.ENOSPC, errno.ENOTDIR])
def test_binaries_stay_in_memory_where_the_cache_cannot_be_written(monkeypatch, tmp_path, fault):
    def refuse(*_):
        raise OSError(fault, os.strerror(fault))

    monkeypatch.setenv("CUPY_CACHE_IN_MEMORY", "0")
    monkeypatch.delattr(os, "memfd_create", raising=False)  # as in conda's Python
    if fault == errno.ENOTDIR:
        (tmp_path / "cache").touch()
    else:
        monkeypatch.setattr(binary_cache, "replacing", refuse)
    answer = np.zeros(1, "int64")
    with pytest.warns(UserWarning, match="kept only in memory") as caught:
        for number in (7, 8, 7):
            function = Host().compile(f'extern "C" void f(long** out) {{ **out = {number}; }}', "f", compiler.PLAIN)
            function(np.uint64(answer.ctypes.data).tobytes())
            assert answer == number
    assert len(caught) == 1


def run(program, **environment):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(paths.ROOT), *sys.path])} | environment
    done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)
    assert not done.returncode, done.stderr
    return done.stderr


@pytest.mark.gpu
def test_a_program_runs_with_no_cache_at_all():
    Path("file").touch()
    assert run(PRODUCTS, CUPY_CACHE_DIR="file/cupy", XDG_CACHE_HOME="file/cache").count("only in memory") == 1


@pytest.mark.gpu
def test_a_program_runs_without_memory_pools():
    before = "from autotune_lib.gpu import device\ndevice.has_memory_pools = lambda _: False"
    after = """del A
gpu = device.open_device(0)
gpu.empty_caches()
assert type(gpu._kept).__name__ == "PlainPool" and gpu._kept.free_bytes() == gpu._scratch.free_bytes() == 0
"""
    run(before + PRODUCTS + after)
