"""The tile model and its solver."""

import itertools
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import z3

from autotune_lib import paths
from autotune_lib.gpu.driver import Gpu, Limits
from autotune_lib.programs.problem import Problem
from autotune_lib.search.tile_model import Setting, ThreadBlock, TileModel
from autotune_lib.search.tile_shortlist import TileSolver, model_of, one_of, shortlist
from autotune_lib.specs.array_spec import load_array_spec, shipped
from autotune_lib.specs.nest import Nest
from autotune_lib.specs.table import worth_trying
from tests.emulation.install import install_tuner

H100 = Limits(32, 1024, 2048, 65536, 262144, 233472, 50 * 2**20, 132)
# The paper's A100 in double precision: it halves the warp and the registers, and has no limit on threads.
PAPERS_A100 = Limits(16, 10**9, 10**9, 32768, 196608, 49152, 40 * 2**20, 1)
GEMM, JACOBI = "c[i][j] += a[i][k] * b[k][j]", "out[i][j] = u[i][j] + u[i-1][j] + u[i+1][j] + u[i][j-1] + u[i, j+1]"


def model(references, loops="ij", parallel="ij", extent=8192, value_bytes=4, limits=H100, **others):
    parsed = Nest(loops={name: {"extent": 1} for name in loops}, references=references).parsed(
        extents := dict.fromkeys(loops, extent), lambda _: extent
    )
    return TileModel(extents, list(parallel), parsed, value_bytes, limits, **others)


@pytest.mark.parametrize(
    ("fraction", "share", "tiles", "objective"),
    [
        (1, 0, (16, 336, 48), 16176),
        (1, 0.125, (16, 336, 48), 16176),
        (1, 0.25, (16, 336, 32), 16160),
        (0.5, 0, (8, 512, 40), 12328),
        (0.5, 0.125, (8, 512, 32), 12320),
        (0.5, 0.25, (8, 512, 24), 12312),
    ],
)
def test_the_paper_models_optima_for_gemm(fraction, share, tiles, objective):
    gemm, setting = model(GEMM, "ijk", value_bytes=8, limits=PAPERS_A100, spare_registers=0), Setting(share, fraction)

    def a_thread_for_each_point(block):
        sides = [z3.Or([tile == value for value in range(8, 513, 8)]) for tile in block.tiles.values()]
        return z3.And(*sides, block.threads == block.tiles["i"] * block.tiles["j"], block.shared_bytes == 0)

    best = TileSolver(gemm, "ijk", a_thread_for_each_point).best(setting)
    assert (tuple(best.tiles.values()), gemm.objective(best.tiles, setting)) == (tiles, objective)


@pytest.mark.parametrize(("references", "loops"), [(GEMM, "ijk"), (JACOBI, "ij"), ("y[i] += a[j][2*i+1] * x[j]", "ij")])
def test_the_solver_agrees_with_enumeration(references, loops):
    nest, random = model(references, loops, extent=3000), np.random.default_rng(0)
    sides = random.choice([3, 4, 8, 12, 16, 32, 48, 64, 128, 256, 512], (60, len(loops))).tolist()
    blocks = [
        ThreadBlock(dict(zip(loops, each, strict=True)), min(each[0] * each[1], 32 * each[0]), 64 * each[-1])
        for each in sides
    ]
    solver, optima = TileSolver(nest, loops, one_of(blocks)), set()
    for setting in itertools.starmap(Setting, itertools.product([0, 0.01, 0.5], [1, 0.125], [1, 4, 32])):
        feasible = [block for block in blocks if all(nest.constraints(block, setting).values())]
        optimum, best = max((nest.objective(b.tiles, setting) for b in feasible), default=None), solver.best(setting)
        assert (best and nest.objective(best.tiles, setting)) == optimum and (best is None or best in feasible)
        optima.add(optimum)
    assert len(optima) > 3


def test_a_stencils_footprint_is_one_box_with_its_halo():
    assert model(JACOBI).footprints({"i": 8, "j": 32}) == ((8 * 32 + 10 * 34) * 1024, 0)
    assert model("b[i] = a[2*i-1] + a[2*i+3]", "i", "i").footprints({"i": 8}) == ((8 + 19) * 1024, 0)


@pytest.mark.parametrize(
    ("tiles", "threads", "blocks", "extent", "broken"),
    [
        ((8, 32), 256, 1, 8192, []),
        ((64, 32), 2048, 1, 8192, ["a block has at most 1024 threads"]),
        ((64, 128), 256, 4, 8192, ["the cached arrays fit 262,144 bytes of L1"]),
        ((8, 32), 256, 1, 100, ["the blocks fill the GPU"]),
        ((1, 32), 32, 1, 10, ["the tile of j suits its extent of 10", "the blocks fill the GPU"]),
    ],
)
def test_the_limits_that_the_paper_lacks(tiles, threads, blocks, extent, broken):
    block = ThreadBlock(dict(zip("ij", tiles, strict=True)), threads)
    constraints = model(JACOBI, extent=extent).constraints(block, Setting(0, 0, blocks))
    assert [name for name, holds in constraints.items() if not holds] == broken


@pytest.mark.parametrize(("name", "side"), [("gemm", 4096), ("conv_2d", 7), ("mvt", 1), ("heat_3d", 100)])
def test_a_shortlist_is_short_and_legal(name, side):
    spec, device = load_array_spec(shipped()[name]), SimpleNamespace(gpu=Gpu(0, "H100", "", 132, 232448))
    space = Problem.of_arrays(device, spec, "float64", dict.fromkeys(spec.file.sizes, side)).space(spec)
    picks = shortlist(worth_trying(space), H100)
    assert 0 < len({tuple(each.values()) for each in picks}) == len(picks) <= 12 and all(map(space.is_legal, picks))


@pytest.mark.parametrize(
    ("flat", "plain", "loops"),
    [
        ("c[i*n+j] += a[i*n+k] * b[n*k+j]", GEMM, "ijk"),
        ("out[i*8192+j] = u[i*n+j] + u[(i-1)*n+j] + u[i*n+n+j] + u[i*n+j-1] + u[j+1+i*n]", JACOBI, "ij"),
        ("b[(i*n+j)*n+k] = a[k*n*n+j*n+i]", "b[i][j][k] = a[k][j][i]", "ijk"),
    ],
)
def test_a_flat_index_is_the_indices_that_it_stands_for(flat, plain, loops):
    assert model(flat, loops).references == model(plain, loops).references


def test_a_product_of_loops_is_refused():
    with pytest.raises(ValueError, match=r"not affine, because of `i \* j`"):
        model("a[i*j]")


SYRK = """version: 1
name: syrk
source: syrk.cu
reference: reference.py
sizes: {n: 4096, m: 1024}
operands: {a: {shape: [n, m]}, c: {shape: [n, n], role: updated}}
parameters: {tile_i: [32, 64], tile_j: [32, 64], tile_k: [8, 32]}
launch: {threads: 256, blocks: [ceil(n / tile_j), ceil(n / tile_i)]}
nest:
  loops:
    i: {extent: n, tile: tile_i, parallel: true}
    j: {extent: i + 1, tile: tile_j, parallel: true}
    k: {extent: m, tile: tile_k}
  references: c[i*n+j] += a[i*m+k] * a[j*m+k]
"""


def syrk(old, new, **sizes):
    assert old in SYRK
    Path("syrk.yaml").write_text(SYRK.replace(old, new))
    Path("syrk.cu").write_text("__global__ void syrk(int n, int m, const float* a, float* c) { c[0] = tile_k; }")
    Path("reference.py").write_text("def syrk(a, c): return c")
    spec, device = load_array_spec(Path("syrk.yaml")), SimpleNamespace(gpu=Gpu(0, "H100", "", 132, 232448))
    return Problem.of_arrays(device, spec, "float32", spec.file.sizes | sizes).space(spec)


@pytest.mark.parametrize("extent", ["i + 1", "n - i"])
def test_a_triangle_fills_the_gpu_with_half_of_its_square(extent):
    triangle = model_of(syrk("i + 1", extent, n=1000), H100, {"i": 1, "j": 1, "k": 1})
    assert (triangle.extents["j"], triangle.mean_extents["j"]) == (1000, 501)
    fills = [triangle.constraints(ThreadBlock({"i": 64, "j": j, "k": 8}, 256), Setting(0, 0)) for j in (32, 64)]
    assert [each["the blocks fill the GPU"] for each in fills] == [True, False]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("a[j*m+k]", "b[j*m+k]", "none of the spec's arrays, which are a, c"),
        ("c[i*n+j] +=", "a[i*m+k] += c[i*n+j] *", "the operand a is an input"),
        ("c[i*n+j]", "c[i][j][k]", r"has 3 indices, but the operand c has the shape \[4096, 4096\]"),
        ("a[j*m+k]", "a[k][j]", r"runs over \[1024, 4096\] elements"),
        ("a[j*m+k]", "a[i*n+j]", r"runs over \[4096, 4096\] elements"),
        ("tile: tile_k}", "tile: tile_k, parallel: true}", "nest.loops.k: it is parallel, but no result"),
    ],
)
def test_a_nest_that_contradicts_the_operands_is_refused(old, new, message):
    with pytest.raises(ValueError, match=f"syrk.yaml: .*{message}"):
        shortlist(worth_trying(syrk(old, new)), H100)


@pytest.mark.parametrize(
    ("name", "sizes"), [("syrk", "n=70,m=21"), ("atax", "m=70,n=90"), ("doitgen", "nr=2,nq=35,np=40")]
)
def test_the_polybench_examples_tune_from_their_shortlists(emulated, watts, autotune, monkeypatch, name, sizes):
    install_tuner(emulated, monkeypatch.setattr)
    printed = autotune(
        "tune",
        paths.ROOT / "examples" / "polybench" / f"{name}.c",
        "--size",
        sizes,
        "--strategy",
        "eatss",
        "--objective",
        "energy",
    )
    assert "x the default" in printed and "failed" not in printed
