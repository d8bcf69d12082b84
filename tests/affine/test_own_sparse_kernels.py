"""A user's sparse kernel, from `autotune init` through the race to the call."""

import dataclasses
import warnings
from pathlib import Path

import numpy as np
import pytest
import scipy.io

import autotune_lib as at
from autotune_lib import paths
from autotune_lib.api.sparse_matrix import wrap
from autotune_lib.database import store
from autotune_lib.gpu import compiler, driver
from autotune_lib.specs import registry
from autotune_lib.specs.spec import load_spec
from autotune_lib.specs.steps import units_of
from tests.conftest import HAS_GPU
from tests.kernels.configurations import space_of
from tests.matrices import signed, with_row_lengths
from tests.tuning.toy import write_toy

DATABASE = paths.DEFAULT_RESULTS / paths.DATABASE_NAME
MATRIX = with_row_lengths([3, 0, 9, 5] * 20, 70, distinct=True)
RIVAL = "spmv_csr_rows" if HAS_GPU else "toy"
TUNE = ("--matrices", "m.mtx", "--dtype", "float64")
SDDMM = """
extern "C" __global__ void dots(int entries, int width, const int* entry_rows, const int* columns, const value_t* q,
                                const value_t* k, value_t* scores, unsigned q_stride, unsigned k_stride) {
    const int entry = blockIdx.x * block_size + threadIdx.x;
    if (entry >= entries) return;
    const value_t* left = q + entry_rows[entry] * (q_stride / sizeof(value_t));
    const value_t* right = k + columns[entry] * (k_stride / sizeof(value_t));
    value_t sum = 0;
    for (int i = 0; i < width; i++) sum += left[i] * right[i];
    scores[entry] = sum;
}"""
SDDMM_SPEC = """{version: 1, name: dots, operation: sddmm, source: dots.cu, dtypes: [float64], format: {name: coo},
parameters: {block_size: {values: [32], default: 32}}, arguments: [entries, width, entry_rows, columns],
launch: {threads: block_size, blocks: ceil(entries / block_size)}}"""


@pytest.fixture
def sparse(starter, tuner, tmp_path, replace_specs):
    """The starter's spec. On the emulation its rivals are a toy kernel and one configuration of SDDMM, for speed."""
    write_toy(ours := tmp_path / "ours", block_sizes=[64], spare_blocks=[9])
    only = "worth_trying:\n  - 0\n"
    (ours / "sddmm_rows.yaml").write_text(
        (paths.SPECS / "sddmm" / "sddmm_rows.yaml").read_text().replace("worth_trying:\n", only)
    )
    if not HAS_GPU:  # where a job is a new process, which would not see this
        replace_specs(ours)
    starter.edit("spmv_lanes.yaml", "[1, 4, 16, 32]", "[1, 4]")
    starter.edit("spmv_lanes.yaml", "[128, 256], default: 256", "[128], default: 128")
    scipy.io.mmwrite("m.mtx", wrap(MATRIX).to_scipy())
    return starter.folder / "spmv_lanes.yaml"


def name_specs(monkeypatch, value):
    monkeypatch.setenv("AUTOTUNE_SPECS", str(value))
    registry._from_environment.cache_clear()


def make_winner(kernel):
    """Whatever this GPU measured."""
    store.update(
        DATABASE, lambda all: [r.model_copy(update={"time_us": 0.01}) if r.kernel == kernel else r for r in all]
    )


def serving(put, matrix=MATRIX):
    A, x, y = wrap(matrix), signed(matrix.shape[1]), signed(matrix.shape[0])
    found = at.explain("spmv", A, put(x))
    np.testing.assert_allclose(at.spmv(A, put(x), 2, 3, put(y)).get(), 2 * A.to_scipy() @ x + 3 * y, atol=1e-12)
    return found


def test_it_races_ours_and_runs_where_it_has_won(autotune, starter, sparse, put, monkeypatch):
    assert "m, spmv float64: spmv_lanes with block_size=128, lanes=" in autotune("tune", sparse, *TUNE)
    assert {"spmv_lanes", RIVAL} < {record.kernel for record in store.read_all(DATABASE)}
    make_winner("spmv_lanes")
    assert (serving(put).basis, serving(put).kernel != "spmv_lanes") == ("record", True)
    name_specs(monkeypatch, starter.folder)
    assert (serving(put).kernel, serving(put).basis) == ("spmv_lanes", "record")
    with at.options(mode="probe", probe_ms=60_000):
        other = serving(put, with_row_lengths([3, 0, 9, 6] * 20, 70, distinct=True))
        assert other.basis == "probe" and all(each.kernel != "spmv_lanes" for each in other.timings)
    assert "Removed 0 of" in autotune("db", "prune", DATABASE)

    starter.edit("spmv_lanes.cu", "// With beta", "// A remark.\n    // With beta")
    name_specs(monkeypatch, starter.folder)
    assert serving(put).kernel == "spmv_lanes"
    starter.edit("spmv_lanes.cu", "sum = 0", "sum = 1")
    name_specs(monkeypatch, starter.folder)
    assert (serving(put).basis, serving(put).kernel != "spmv_lanes") == ("record", True)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (" + beta * y[row]", "", "with other strides and scalars, out[0] is"),
        ("row_starts[row + 1];", "row_starts[row + 1] - 1;", "wrong result: out[0] is"),
        ("    // With", "    if (row == 3) ((value_t*)x)[5] = 7;\n    // With", "changes its input x[5]"),
        ("    // With", "    if (row == 3) ((value_t*)values)[0] = 7;\n    // With", "changes its input A.values[0]"),
        ("if (row < rows && lane == 0)", "if (lane == 0)", "out of bounds, to element 80 of out"),
        ("value_t sum", "valu_t sum", "does not compile"),
    ],
    ids=["beta", "last entry", "x", "values", "last rows", "typo"],
)
def test_a_wrong_one_fails_and_spoils_no_other_record(autotune, starter, sparse, old, new, message):
    starter.edit("spmv_lanes.cu", old, new)
    assert message in autotune("tune", sparse, *TUNE, fails=True)
    kernels = {record.kernel for record in store.read_all(DATABASE)}
    assert RIVAL in kernels and "spmv_lanes" not in kernels
    assert sum(name.startswith("cusparse") for name in kernels) == 1


def test_one_that_is_never_tried_is_named(autotune, sparse):
    sparse.write_text(sparse.read_text() + "\nworth_trying: [rows > 1000]\n")
    assert "left out spmv_lanes: its `restrictions` and `worth_trying`" in autotune("tune", sparse, *TUNE)


def test_one_that_ignores_the_entries_order_serves_only_sorted_matrices(autotune, starter, sparse, put, monkeypatch):
    (starter.folder / "dots.cu").write_text(SDDMM)
    (spec := starter.folder / "dots.yaml").write_text(SDDMM_SPEC)
    autotune("tune", spec, *TUNE, "--width", 4)
    make_winner("dots")
    name_specs(monkeypatch, starter.folder)
    q, k = (signed(4 * length).reshape(length, 4) for length in MATRIX.shape)
    for order in (None, np.arange(MATRIX.nnz, dtype="int32")[::-1].copy()):
        A = wrap(dataclasses.replace(MATRIX, order=order))
        with warnings.catch_warnings(record=True, action="always") as caught:
            assert (at.explain("sddmm", A, put(q), put(k)).kernel == "dots") == (order is None)
        assert any("dots is not used" in str(each.message) for each in caught) == (order is not None)
        np.testing.assert_allclose(at.sddmm(A, put(q), put(k)).get(), at.sddmm(A, q, k), atol=1e-12)
    starter.edit("dots.cu", "(k_stride / sizeof(value_t))", "width")
    assert "with other strides" in autotune("tune", spec, *TUNE, "--width", 4, fails=True)


def test_a_campaign_s_job_follows_the_kernels_that_it_races(starter, sparse, monkeypatch):
    from autotune_lib.campaign.workflow import Workflow

    def jobs(text):
        (starter.folder / "c.yaml").write_text(f"matrices: {Path('m.mtx').resolve()}\n{text}")
        return Workflow({"campaign": starter.folder / "c.yaml"}).jobs

    plain, raced = jobs(""), jobs("specs: .")
    assert [list(job.own_specs) for each in (plain, raced) for job in each.values()] == [[], [sparse]]
    starter.edit("spmv_lanes.cu", "sum = 0", "sum = -0.0")
    assert len({*plain, *raced, *jobs("specs: [spmv_lanes.yaml]")}) == 3
    with pytest.raises(ValueError, match="and spmv under `operations`"):
        jobs("specs: .\noperations: sddmm")
    name_specs(monkeypatch, starter.folder)
    assert jobs("").keys() == jobs("specs: .").keys()
    monkeypatch.setattr(driver, "visible_gpus", list)
    with pytest.raises(ValueError, match="tuned on a GPU, and none is visible"):
        jobs("specs: .")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("operation: spmv", "operation: spvm", "`spvm` is unknown: choose from sddmm, spmv"),
        ("[float32, float64]", "[float16]", "spmv does not run in float16"),
        ("format:", "untuned: {rank: 9}\nformat:", "untuned: your kernel runs only where"),
        ("operation: spmv", "op: spmv", "holds no sparse kernel's spec"),
    ],
)
def test_a_mistake_in_a_named_folder_is_an_error(
    starter, sparse, put, tmp_path, replace_specs, monkeypatch, old, new, message
):
    replace_specs(tmp_path / "ours")
    starter.edit("spmv_lanes.yaml", old, new)
    name_specs(monkeypatch, starter.folder)
    with pytest.raises(ValueError, match=message):
        serving(put)


def test_names_must_differ_and_folders_must_exist(starter, sparse, put, tmp_path, replace_specs, monkeypatch):
    replace_specs(tmp_path / "ours")
    write_toy(tmp_path / "more")
    toy = tmp_path / "more" / "toy.yaml"
    toy.write_text(toy.read_text().replace("untuned: {rank: 1}", ""))
    for value, message in (
        (f"{starter.folder}:more", "one of our kernels is already called"),
        ("absent", "no file or"),
    ):
        name_specs(monkeypatch, value)
        with pytest.raises(ValueError, match=message):
            serving(put)


def test_the_command_says_what_each_kind_of_spec_takes(autotune, starter, sparse):
    assert "--matrices PATH" in autotune("tune", sparse, fails=True)
    assert "no --matrices" in autotune("tune", starter.cuda, *TUNE, fails=True)


def test_the_starter_compiles_for_hopper():
    space = space_of(load_spec(paths.STARTER / "spmv_lanes.yaml"), "float32", True)
    ((source, name, build),) = units_of(space, space.default())
    assert compiler.compiled(source, name, "sm_90", build=build)[1] == [b"spmv_lanes"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_spec_saved_on_windows_is_found_among_other_files(starter, monkeypatch, encoding):
    spec = starter.folder / "spmv_lanes.yaml"
    clean = load_spec(spec).source_hash
    spec.write_text(spec.read_text(), encoding, newline="\r\n")
    (starter.folder / "other.yml").write_text("- a list\n---\n- of another tool\n")
    name_specs(monkeypatch, starter.folder)
    assert [each.source_hash for each in registry.own_specs().values()] == [clean]
