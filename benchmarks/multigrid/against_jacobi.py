"""CG in float64 with multigrid, with Jacobi, and with the choice between them. The matrix is CuPy's."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from cuda.bindings import driver

import autotune_lib as at
from autotune_lib import paths
from autotune_lib.database import store
from autotune_lib.gpu.device import Device
from autotune_lib.gpu.driver import checked
from autotune_lib.gpu.energy import EnergySensor
from autotune_lib.matrix.csr import Csr, array_module
from autotune_lib.matrix.hashing import fingerprint
from benchmarks.left_out import Line, database_without, no_decisions
from benchmarks.multigrid.systems import SYSTEMS, System
from benchmarks.solves import RTOL, Counter, timed

_MEASURED_S, _MOST_STEPS = 0.5, 10**5


def _peak_bytes(device: Device, work: Callable[[], Any]) -> int:
    """What the work adds at most: the sum of the peaks of our two pools and of CuPy's."""
    highest, theirs = driver.CUmemPool_attribute.CU_MEMPOOL_ATTR_USED_MEM_HIGH, device.xp.get_default_memory_pool()
    device.empty_caches()
    pools: list[Any] = [device._scratch, device._kept]
    before = theirs.total_bytes() + sum(each.used_bytes() for each in pools)
    for each in pools:
        checked(driver.cuMemPoolSetAttribute(each._handle, highest, driver.cuuint64_t(0)))
    work()
    return theirs.total_bytes() + sum(each._count(highest) for each in pools) - before


def _peak_of_solve(device: Device, system: System) -> int:
    """The set-up's temporaries are gone before the solve's vectors are made, so the two are measured apart."""
    (matrix, b, modes), made = system, []
    A = at.SparseMatrix(matrix)
    before = device.kept_bytes()
    setting_up = _peak_bytes(device, lambda: made.append(at.linalg.multigrid(A, modes)))
    device.empty_caches()
    levels = device.kept_bytes() - before
    return max(setting_up, levels + _peak_bytes(device, lambda: at.linalg.cg(A, b, rtol=RTOL, M=made[0])))


def _amg(system: System) -> tuple[Any, int]:
    matrix, b, modes = system
    return at.linalg.cg(matrix, b, rtol=RTOL, M="amg" if modes is None else at.linalg.multigrid(matrix, modes))


def compared(system: System, millijoules: Counter, least_s: float = _MEASURED_S) -> Line:
    """Each kind of solve first runs once untimed, which compiles. Only a further solve keeps anything from the last."""
    (matrix, b, modes), steps = system, list[None]()
    xp, line = array_module(b), Line(rows=len(b), nnz=int(matrix.nnz))
    diagonal = import_module("cupyx.scipy.sparse" if hasattr(b, "get") else "scipy.sparse").diags(1 / matrix.diagonal())
    A, M = at.SparseMatrix(matrix), at.linalg.multigrid(matrix, modes)
    cg = partial(at.linalg.cg, b=b, rtol=RTOL, maxiter=_MOST_STEPS)
    solves = {
        "amg": partial(_amg, system),
        "solve": partial(cg, A, M=M),
        "jacobi": partial(cg, matrix, M="jacobi"),
        "further_jacobi": partial(cg, A, M="jacobi"),
        "auto": partial(cg, matrix, M="auto"),
        "diagonal": partial(cg, matrix, M=diagonal),
    }
    for name, solve in solves.items():
        x, info = solve()
        if info or not float(xp.linalg.norm(b - matrix @ x) / xp.linalg.norm(b)) <= 1.05 * RTOL:
            raise ValueError(f"the solve {name} has not converged")
        line[f"{name}_ms"], line[f"{name}_energy_j"] = timed(xp, solve, least_s, millijoules)
    line["setup_ms"] = timed(xp, partial(at.linalg.multigrid, A, modes), least_s / 5)[0]
    cg(A, M=M, callback=lambda _: steps.append(None))
    return line | {"steps": len(steps), "levels": len(str(M).splitlines()) - 2}


def measure(device: Device, folder: Path, names: Sequence[str]) -> Iterator[Line]:
    sensor, published = EnergySensor(device.gpu.uuid), store.read_all(paths.PUBLISHED / paths.DATABASE_NAME)
    for name in names or SYSTEMS:
        matrix = (system := SYSTEMS[name](device.xp, folder)).matrix
        identity = fingerprint(Csr(matrix.indptr, matrix.indices, None, matrix.shape))
        with no_decisions() as cache, at.options(database=database_without(published, identity, cache)):
            line = compared(system, sensor.millijoules)
            size = matrix.data.nbytes + matrix.indices.nbytes + matrix.indptr.nbytes
            line["matrix_mb"], line["peak_mb"] = size / 1e6, (size + _peak_of_solve(device, system)) / 1e6
        yield {"gpu": device.gpu.model, "matrix": name, "origin": "measured"} | line
