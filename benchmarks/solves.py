"""Whole linear solves in float64 on a CuPy CSR matrix, by `at.linalg` and by CuPy. Our set-up is in every one."""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

import autotune_lib as at
from autotune_lib.campaign.config import Campaign
from autotune_lib.campaign.inputs import inputs_of
from autotune_lib.gpu.device import open_device
from autotune_lib.gpu.energy import EnergySensor
from autotune_lib.matrix.csr import Array, Csr, array_module, count_each
from autotune_lib.matrix.hashing import random_values
from benchmarks.graph_cg import GraphCg
from benchmarks.left_out import Line, each_left_out, wait_for_background
from benchmarks.tables.applications import SMALL_SYSTEM

RTOL, _RESTART, _SHORT_STEPS = 1e-8, 20, 20
_WIND, _MEASURED_S = 0.5, 0.7
_SYMMETRIC, _UNSYMMETRIC = ("cg", "minres"), ("bicgstab", "gmres")

Counter = Callable[[], int]  # of millijoules


def stencil_values(matrix: Csr, is_varying: bool, wind: float) -> Array:
    """Diffusion with a fixed boundary, and upwind convection. Varying conductances are from 0.5 to 1.5."""
    xp, rows, columns, lengths = matrix.xp, matrix.entry_rows(), matrix.indices, matrix.row_lengths()
    at_nodes = abs(random_values(xp, matrix.shape[0], "conductances")) if is_varying else xp.ones(matrix.shape[0])
    flows = xp.where(columns == rows, 0, (at_nodes[rows] + at_nodes[columns]) / 2)
    neighbours = int(lengths.max()) - 1
    diagonal = count_each(rows, matrix.shape[0], flows) + (neighbours + 1 - lengths) + wind * neighbours / 2
    return xp.where(columns == rows, diagonal[rows], -flows - wind * (columns < rows))


def systems_on(matrix: Csr, is_generated: bool) -> Iterator[tuple[str, Array, Sequence[str]]]:
    """Each one's kind of coefficients, its values and its solvers."""
    if not is_generated:
        yield "its own", matrix.values_as("float64"), _SYMMETRIC
        return
    is_large = matrix.nnz > SMALL_SYSTEM
    if is_large or int(matrix.row_lengths().max()) > 5:
        yield "constant", stencil_values(matrix, False, 0), _SYMMETRIC[: 1 if is_large else 2]
    if is_large:
        yield "varying", stencil_values(matrix, True, 0), _SYMMETRIC
    yield "varying, with convection", stencil_values(matrix, True, _WIND), _UNSYMMETRIC


def timed(xp: Any, solve: Callable[[], Any], least_s: float, millijoules: Counter = lambda: 0) -> tuple[float, float]:
    """The median milliseconds of those in a row that fill this time, and the joules of one.

    The counter is read only before and after, since reading it holds up the driver's allocations.
    """
    wait = (lambda: None) if xp is np else xp.cuda.Device().synchronize
    wait_for_background()
    wait()
    before, ends = millijoules(), [time.perf_counter()]
    while len(ends) < 3 or ends[-1] < ends[0] + least_s:
        solve(), wait()
        ends.append(time.perf_counter())
    return round(float(np.median(np.diff(ends))) * 1e3, 3), round((millijoules() - before) / 1e3 / (len(ends) - 1), 3)


def compared(solver: str, native: Any, millijoules: Counter, least_s: float = _MEASURED_S) -> Line:
    """A first solve on each side, which compiles and loads, is not counted."""
    xp, steps = array_module(native.data), list[None]()
    ours, b = getattr(at.linalg, solver), xp.ones(native.shape[0])
    theirs = getattr(import_module(f"{'scipy' if xp is np else 'cupyx.scipy'}.sparse.linalg"), solver)
    each_step = {"callback_type": "pr_norm"} if solver == "gmres" else {}
    ours(native, b, rtol=RTOL, callback=lambda _: steps.append(None), **each_step)
    wait_for_background()
    # The peer's MINRES tests something else than the residual, so it takes our number of steps.
    untested = {"rtol" if xp is np else "tol": 0}
    whole = untested | {"maxiter": len(steps)} if solver == "minres" else {"rtol": RTOL, "maxiter": 4 * len(steps)}
    sides = {"": partial(ours, native, b, rtol=RTOL), "peer_": partial(theirs, native, b, **whole)}
    line: Line = {"solver": solver, "nnz": int(native.nnz), "steps": len(steps), "peer": "cupy"}

    def residual(x: Array) -> float:
        return float(f"{float(xp.linalg.norm(b - native @ x) / xp.linalg.norm(b)):.3g}")

    for side, solve in sides.items():
        line[f"{side}residual"] = residual(solve()[0])
        line[f"{side or 'time_'}ms"], line[f"{side}energy_j"] = timed(xp, solve, least_s, millijoules)
        is_in_cycles = solver == "gmres" and (not side or xp is np)
        short = partial(solve, maxiter=_SHORT_STEPS // _RESTART if is_in_cycles else _SHORT_STEPS)
        line[f"{side}short_ms"] = timed(xp, short, least_s / 20)[0]
    if not line["residual"] <= 1.01 * RTOL:
        raise ValueError(f"a solve has not converged: {line}")
    if solver == "cg" and xp is not np:
        rival = GraphCg(at.SparseMatrix(native))
        line["graph_peer_residual"] = residual(rival.solve(b, RTOL))
        line["graph_peer"], line["graph_peer_ms"] = (
            rival.kernel,
            timed(xp, partial(rival.solve, b, RTOL), least_s / 20)[0],
        )
    return line


def measure(gpu: int, campaign: Campaign) -> Iterator[Line]:
    device, generated = open_device(gpu), {each.name for each in inputs_of(campaign) if each.recipe}
    sparse, sensor = import_module("cupyx.scipy.sparse"), EnergySensor(device.gpu.uuid)
    for name, matrix, database in each_left_out(device, campaign):
        for coefficients, values, solvers in systems_on(matrix, name in generated):
            native = sparse.csr_matrix((values, matrix.indices, matrix.indptr), matrix.shape)
            about = {"gpu": device.gpu.model, "matrix": name, "coefficients": coefficients, "origin": "measured"}
            for solver in solvers:
                with at.options(database=database):
                    line = compared(solver, native, sensor.millijoules)
                yield about | line
