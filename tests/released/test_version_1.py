"""What 0.1.0, commit 71e3d0a, wrote on the emulated GPU opens whole. The files in version_1 are never regenerated."""

import gzip
import json
import pickle
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import autotune_lib as at
from autotune_lib.api.sparse_matrix import wrap
from autotune_lib.campaign.config import load_campaign
from autotune_lib.campaign.jobs import JobResult, jobs_of
from autotune_lib.database import decisions, store
from autotune_lib.matrix.generators import Stencil
from autotune_lib.specs.array_spec import load_array_spec, shipped
from autotune_lib.specs.hashes import FIRST_HASHES
from autotune_lib.specs.registry import catalogue
from autotune_lib.specs.spec import load_spec
from autotune_lib.tuning.journal import read_journal
from tests.emulation.device import DeviceArray

DENSE = np.array([[0, 2.0, 0], [3, 0, 4]])
DATABASE = Path("results/tuned.sqlite")


@pytest.fixture(autouse=True)
def _copies(_own_folders, tmp_path):
    shutil.copytree(Path(__file__).with_name("version_1"), tmp_path, dirs_exist_ok=True)


def assert_holds(opened, stored):
    """Every stored field is there with its value. Fields that were added since may be there too."""
    if isinstance(stored, dict):
        for name, value in stored.items():
            assert_holds(opened[name], value)
    elif isinstance(stored, list):
        for pair in zip(opened, stored, strict=True):
            assert_holds(*pair)
    elif isinstance(stored, str) and not isinstance(opened, str):  # a column of JSON
        assert_holds(opened, json.loads(stored))
    else:
        assert opened == stored


def test_a_database_opens_and_outlasts_a_merge(autotune):
    with closing(sqlite3.connect(DATABASE)) as connection:
        connection.row_factory = sqlite3.Row
        rows = list(map(dict, connection.execute("SELECT * FROM records")))
    records = store.read_all(DATABASE)
    assert_holds([record.model_dump(mode="json") for record in records], rows)
    assert {record.op for record in records} == {"spmv", "transpose"}
    shutil.copy(DATABASE, "old.sqlite")
    autotune("db", "merge", "old.sqlite", "-o", DATABASE)
    assert store.read_all(DATABASE) == records


def test_a_spec_runs_with_its_record():
    (record,) = (each for each in store.read_all(DATABASE) if each.op == "transpose")
    transpose, a = at.kernel("transpose.yaml"), np.arange(72, dtype="float32").reshape(8, 9)
    with at.options(database=DATABASE):
        assert transpose.explain(a).parameters == record.parameters and "edited" not in transpose.explain(a).why
        np.testing.assert_array_equal(transpose(a), a.T)


def test_decisions_open_and_are_filed_in_the_same_place(autotune):
    files = sorted(shutil.copytree("decisions", decisions.folder()).iterdir())
    assert len(autotune("db", "list", "--json").splitlines()) == len(files) == 2
    for path in files:
        decision = decisions.read(path)
        assert_holds(decision.model_dump(mode="json"), json.loads(path.read_text()))
        assert decisions.path_of(decision.gpu, decision.case, decision.fingerprint, decision.method) == path


def test_a_results_folder_and_its_campaign_file(autotune, emulated):
    results = sorted(Path("results").rglob("*.json.gz"))
    for path in results:
        assert_holds(JobResult.read(path).model_dump(mode="json"), json.loads(gzip.decompress(path.read_bytes())))
        assert len(read_journal(path.with_name("trials.jsonl"))) == 4
    jobs = jobs_of(load_campaign(Path("campaign.yaml"), {}))
    assert {job.folder.name for job in jobs} == {path.parent.name for path in results} and len(jobs) == 2
    autotune("report", "results")
    assert all(job.matrix.name in Path("results/report.html").read_text() for job in jobs)


def test_recorded_calls(emulated):
    (job,) = jobs_of(load_campaign(None, {"matrices": "calls"}))
    matrix = job.matrix.load(np)
    assert (matrix.indptr.tolist(), matrix.indices.tolist()) == ([0, 1, 3], [1, 0, 2])
    cases = {(case.op, case.dtype, case.variant, case.width) for case in job.work.cases(matrix)}
    assert cases == {("spmv", "float64", "weighted", 1), ("spmm", "float32", "weighted,mean", 4)}


def test_pickled_matrices(array):
    matrices = pickle.loads(Path("matrices.pickle").read_bytes())
    for name, dense in {"csr": DENSE, "edges": DENSE, "transposed": DENSE.T}.items():
        x = np.arange(1.0, dense.shape[1] + 1)
        y = matrices[name] @ array(x)
        np.testing.assert_array_equal(y if isinstance(y, np.ndarray) else y.get(), dense @ x)
    in_given_order = matrices["edges"].with_values(np.array([5.0, 6, 7]))
    assert in_given_order.to_scipy().toarray().tolist() == [[0, 6, 0], [7, 0, 5]]


def test_records_of_our_kernels_still_serve(emulated):
    """The winner is followed, although its kernel has been edited since."""
    records = [each for each in store.read_all(DATABASE) if each.op == "spmv"]
    matrix = Stencil(generate="stencil", points=5, side=6).build(np)
    with at.options(database=DATABASE):
        found = at.explain("spmv", wrap(matrix), DeviceArray(np.ones(36, records[0].dtype)))
    winner = min(records, key=lambda record: record.time_us)
    assert (found.kernel, found.parameters) == (winner.kernel, winner.parameters) and "on this matrix" in found.why


def test_each_first_hash_is_of_one_of_todays_kernels():
    specs = [*catalogue().values(), *map(load_array_spec, shipped().values())]
    assert FIRST_HASHES.keys() <= {spec.source_hash for spec in specs}


def test_a_user_s_sparse_kernel_keeps_the_hash_that_0_2_0_gave_it(tmp_path):
    (tmp_path / "k.cu").write_text("__global__ void k(int rows) { if (rows > tile) __trap(); }")
    (tmp_path / "k.yaml").write_text(
        "{version: 1, name: k, operation: spmv, source: k.cu, dtypes: [float32], parameters: {tile: [1]}, "
        "format: {name: ell}, arguments: [rows], launch: {threads: 32, blocks: rows}}"
    )
    assert load_spec(tmp_path / "k.yaml").source_hash == "own-877e0f9af2dd0d1a"
