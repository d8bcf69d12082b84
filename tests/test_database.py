"""The store, and what dispatch makes of its records."""

import itertools
import sqlite3
from contextlib import closing

import pytest

import autotune_lib as at
from autotune_lib import paths
from autotune_lib.database import store
from autotune_lib.database.nearest import nearest
from tests.matrices import SMALL
from tests.records import ELL, example_record


@pytest.fixture
def record(device):
    return example_record(device.gpu.model)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a b?#%.sqlite"


@pytest.fixture
def choice(put, path):
    """What a new matrix object picks, once its result has been checked."""

    def choose(**options):
        A, x = at.SparseMatrix(SMALL), put([9, 1, 2, 3])[1:]
        with at.options(**{"database": path} | options):
            assert (A @ x).get().tolist() == [7, 0, 18]
            return at.explain("spmv", A, x)

    return choose


def test_a_merge_replaces_its_own_subjects_only(path, record):
    other = record.model_copy(update={"gpu": "another"})
    store.merge_into(path, [record, record.model_copy(update={"kernel": "spmv_dia"}), other])
    newer = record.model_copy(update={"time_us": 5.0})
    store.merge_into(path, [newer])
    assert store.read_all(path) == [newer, other]


def test_the_later_of_one_day_s_records_stay_in_any_order(path, record):
    morning, evening = (record.model_copy(update={"measured_at": f"{record.date}T{hour}"}) for hour in ("09", "21"))
    for each in (record, morning, evening, morning, record):
        store.merge_into(path, [each])
    assert store.read_all(path) == [evening]


def test_a_user_s_sparse_kernel_keeps_its_record_until_it_has_a_newer_one(path, record):
    def measured(kernel, date):
        hashed = {} if kernel == record.kernel else {"source_hash": "own-1"}
        return record.model_copy(update={"kernel": kernel, "date": date} | hashed)

    first, second = ([measured(record.kernel, day), measured(own, day)] for own, day in (("a", "2030"), ("b", "2031")))
    for sources in ((first, second), (second, first), (first, second, first)):
        assert store.merge_into(path, *sources) == [*second, first[1]]
        path.unlink()
    assert store.merge_into(path, first, second, third := [measured("a", "2032")]) == [*third, second[1]]


def test_a_failed_merge_leaves_the_old_file(path, record):
    store.merge_into(path, [record])
    with pytest.raises(store.DatabaseError, match="left as it was"):
        store.merge_into(path, [record.model_copy(update={"kernel": None})])
    assert store.read_all(path) == [record]
    assert list(path.parent.glob(".*.tmp")) == []


def test_a_second_estimate_opens_no_file_yet_a_new_record_is_found(path, record, choice, monkeypatch):
    store.merge_into(path, [record.model_copy(update={"fingerprint": "another matrix"})])
    assert choice().basis == "estimate"
    with monkeypatch.context() as patch:
        patch.setattr(sqlite3, "connect", lambda *_, **__: pytest.fail("the file was opened again"))
        assert choice().basis == "estimate"
    store.merge_into(path, [record])
    assert choice().basis == "record"


def test_an_exact_record_is_used_from_a_read_only_file(path, record, choice):
    store.merge_into(path, [record])
    path.chmod(0o444)
    found = choice()
    assert (found.kernel, found.parameters, found.basis) == (ELL.name, ELL.file.fixed, "record")
    assert "1.50x" in str(found)
    assert choice(deterministic=True).basis == "default"


def test_the_default_results_folder_is_read(record, choice):
    store.merge_into(paths.DEFAULT_RESULTS / paths.DATABASE_NAME, [record])
    assert choice(database=None).basis == "record"


@pytest.mark.parametrize("vendor", ["cusparse_csr_alg2", "cusparse_coo_alg1", "cusparse_sell8_alg1"])
def test_cusparse_is_used_where_it_was_faster(path, record, choice, vendor):
    faster = record.model_copy(update={"kernel": vendor, "source_hash": "", "parameters": {}, "time_us": 1.0})
    store.merge_into(path, [record, faster])
    assert choice().kernel == vendor


@pytest.mark.parametrize(
    "change",
    [
        {"dtype": "float32"},
        {"variant": "unweighted"},
        {"width": 63},
        {"fingerprint": "0"},
        {"kernel": "spmv_unknown"},
        {"parameters": ELL.file.fixed | {"block_size": 96}},
        {"parameters": ELL.file.fixed | {"block_size": "256; #error"}},
        {"parameters": ELL.file.fixed | {"extra": 1}},
        {"parameters": ELL.file.fixed | {"threads_per_row": 32}},
    ],
)
def test_an_unfit_record_is_not_used(path, record, choice, change):
    store.merge_into(path, [record.model_copy(update=change)])
    assert choice().basis == "estimate"


@pytest.mark.parametrize("change", [{"source_hash": "older"}, {"gpu": "another"}])
def test_a_record_for_edited_source_or_another_gpu_is_only_a_hint(path, record, choice, change):
    store.merge_into(path, [record.model_copy(update=change)])
    assert (choice().basis, choice().expected_gain) == ("hint", None)


def _newer(path):
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA user_version = 999")


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda path: path.write_text("junk" * 100), "not a database"),
        (lambda path: path.write_bytes(path.read_bytes()[:5000]), "malformed"),
        (_newer, "newer release"),
    ],
)
def test_an_unreadable_database_warns_once_and_is_left_alone(path, record, choice, damage, cause):
    store.merge_into(path, [record])
    damage(path)
    before = path.read_bytes()
    with pytest.warns(UserWarning, match=cause) as caught:
        assert choice().basis == choice().basis == "default"
    assert len(caught) == 1
    with pytest.raises(store.DatabaseError, match=cause):
        store.merge_into(path, [record])
    assert path.read_bytes() == before


def test_a_missing_database_warns_and_is_not_created(path, choice):
    with pytest.warns(UserWarning, match="no such file"):
        assert choice().basis == "default"
    assert not path.exists()


def test_a_folder_is_no_database(tmp_path):
    with pytest.raises(store.DatabaseError, match=r"it is a folder, so name the file tuned\.sqlite"):
        store.read_all(tmp_path)


def test_a_case_is_a_neighbour_once_and_from_the_model_most_like_this_one(path, record, device):
    def measured(model, fingerprint, time_us, multiprocessors=device.gpu.multiprocessors):
        features = {"multiprocessors": multiprocessors, "max_shared_bytes": device.gpu.max_shared_bytes}
        return record.model_copy(update=dict(gpu=model, fingerprint=fingerprint, features=features, time_us=time_us))

    own = [measured(record.gpu, "a", time_us) for time_us in (1, 2)]
    like, unlike = measured("like", "b", 3), measured("unlike", "c", 4, 999)
    store.merge_into(path, [own[1], unlike, measured("like", "a", 5), like, own[0], measured("unlike", "b", 6, 999)])
    found = nearest(path, device.gpu, record.case, {}, 16)
    assert [each.subject.records for each in found] == [own, [like], [unlike]]
    assert 0 == found[0].distance < found[1].distance < found[2].distance


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_a_merge_keeps_the_newest_records_of_an_own_kernel_in_any_order(path, record, order):
    shipped = [record.model_copy(update={"date": f"2030-01-0{day}"}) for day in (1, 2, 3)]
    own = [each.model_copy(update={"kernel": "mine", "source_hash": f"own-{each.date}"}) for each in shipped[:2]]
    for day in order:
        merged = store.merge_into(path, [*own[day : day + 1], shipped[day]])
    assert {(each.kernel, each.date) for each in merged} == {("mine", "2030-01-02"), (record.kernel, "2030-01-03")}


def test_a_merge_orders_records_from_other_time_zones_by_their_times(path, record):
    east = record.model_copy(update={"date": "2030-01-05", "measured_at": "2030-01-04T16:00:00+00:00"})
    west = record.model_copy(update={"date": "2030-01-04", "measured_at": "2030-01-04T22:00:00+00:00"})
    assert store.merge_into(path, [west], [east]) == [west]
