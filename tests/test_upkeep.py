"""`autotune db`."""

import csv
import errno
import fcntl
import json
import resource
import signal
import sqlite3
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from autotune_lib.database import store
from autotune_lib.database.records import Record
from tests.records import example_record

RECORD = example_record()


def changed(**fields):
    return RECORD.model_copy(update=fields)


def written(path, *records):
    store.write_all(path, records)
    return path


def test_a_merge_keeps_each_cases_newest_measurement(autotune, tmp_path):
    newer, other = changed(date="2026-06-01", time_us=9.0), changed(gpu="another")
    first = written(tmp_path / "first.sqlite", newer)
    second = written(tmp_path / "second.sqlite", RECORD, changed(kernel="spmv_dia"), other)
    replayed = written(tmp_path / "replayed.sqlite", changed(date="2027-01-01", origin="replayed"))
    output = written(tmp_path / "all.sqlite", own := changed(fingerprint="its own"))
    autotune("db", "merge", first, second, replayed, "--output", output)
    assert store.read_all(output) == [own, newer, other]
    assert "no such file" in autotune("db", "merge", "absent.sqlite", "-o", output, fails=True)
    assert store.read_all(output) == [own, newer, other]


@pytest.mark.parametrize("name", ["=cmd|' /C calc'!A0", " +1", "@x", "-2", "\tx"])
def test_an_exported_name_is_no_formula(autotune, tmp_path, name):
    plain = 'a "quoted", <b>naïve</b>\nname'
    path = written(tmp_path / "a.sqlite", changed(matrix=name), changed(matrix=plain))
    autotune("db", "export", path, "-o", "out.CSV")
    with (tmp_path / "out.CSV").open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert [row["matrix"] for row in rows] == [f"'{name}", plain]
    assert (json.loads(rows[0]["parameters"]), rows[0]["time_us"]) == (RECORD.parameters, "2.0")
    assert list(map(Record.model_validate_json, autotune("db", "export", path).splitlines())) == store.read_all(path)


def test_an_export_replaces_no_database(autotune, tmp_path):
    path = written(tmp_path / "a.sqlite", RECORD)
    assert "--format" in autotune("db", "export", path, "-o", "b.sqlite", fails=True)
    assert "the database itself" in autotune("db", "export", path, "-o", "a.sqlite", "--format", "csv", fails=True)
    other = written(tmp_path / "b.sqlite", RECORD)
    assert "would destroy" in autotune("db", "export", path, "-o", other, "--format", "csv", fails=True)
    assert store.read_all(path) == store.read_all(other) == [RECORD]


def test_a_merge_goes_through_a_link_and_keeps_the_mode(autotune, tmp_path):
    target, link = written(tmp_path / "kept" / "a.sqlite", RECORD), tmp_path / "link.sqlite"
    target.chmod(0o600)
    link.symlink_to(target)
    autotune("db", "merge", written(tmp_path / "b.sqlite", changed(gpu="another")), "-o", link)
    assert link.is_symlink() and len(store.read_all(target)) == 2
    assert stat.S_IMODE(target.stat().st_mode) == 0o600


def refuse_locks(*_):
    raise OSError(errno.ENOLCK, "No locks available")


@pytest.mark.parametrize("flock", [fcntl.flock, refuse_locks, lambda *_: None], ids=["local", "none", "each its own"])
def test_merges_at_once_all_land(tmp_path, monkeypatch, flock):
    monkeypatch.setattr(fcntl, "flock", flock)
    path, names = tmp_path / "a.sqlite", list("abcdefgh")
    with ThreadPoolExecutor(len(names)) as pool:
        list(pool.map(lambda name: store.merge_into(path, [changed(gpu=name)]), names))
    assert sorted(record.gpu for record in store.read_all(path)) == names
    assert list(tmp_path.iterdir()) == [path]


def sql(path, script):
    """Returns the rows of the last statement."""
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        return [connection.execute(statement).fetchall() for statement in script.split(";\n")][-1]


def test_what_a_user_has_added_to_a_database_stays(autotune, tmp_path):
    beaten, kept = changed(kernel="spmv_dia"), changed(gpu="kept")
    path = written(tmp_path / "a.sqlite", RECORD, beaten, kept)
    sql(
        path,
        """CREATE TABLE notes (text);
        INSERT INTO notes VALUES ('mine');
        ALTER TABLE records ADD COLUMN "my ""note" TEXT DEFAULT 'none';
        UPDATE records SET "my ""note" = 'row ' || rowid;
        CREATE INDEX by_date ON records (date);
        CREATE VIEW fast AS SELECT gpu FROM records WHERE time_us < 2;
        CREATE TRIGGER on_new AFTER INSERT ON records BEGIN INSERT INTO notes VALUES (new.gpu); END""",
    )
    again, new = changed(date="2026-06-01", time_us=1.0), changed(gpu="new")
    autotune("db", "merge", written(tmp_path / "b.sqlite", again, new), "-o", path)
    assert store.read_all(path) == [again, kept, new]
    assert sql(path, 'SELECT "my ""note" FROM records') == [("row 1",), ("row 3",), ("none",)]
    assert (sql(path, "SELECT * FROM notes"), sql(path, "SELECT * FROM fast")) == ([("mine",), ("new",)], [("a GPU",)])
    assert sql(path, "SELECT 1 FROM sqlite_master WHERE name = 'by_date'")
    ((removed,),) = sql(path, "SELECT record FROM removed_records")
    assert (json.loads(removed)["kernel"], json.loads(removed)['my "note']) == ("spmv_dia", "row 2")


def test_a_merge_that_breaks_a_users_constraint_is_refused(autotune, tmp_path):
    path = written(tmp_path / "a.sqlite", RECORD)
    sql(path, "CREATE UNIQUE INDEX one_for_each ON records (matrix)")
    before = path.read_bytes()
    message = autotune("db", "merge", written(tmp_path / "b.sqlite", changed(gpu="new")), "-o", path, fails=True)
    assert "left as it was: UNIQUE constraint failed" in message and path.read_bytes() == before


@pytest.mark.parametrize("addition", ["SELECT 1", "CREATE TABLE notes (text)"])
def test_a_database_without_the_later_columns_merges_both_ways(autotune, tmp_path, addition):
    old = written(tmp_path / "old.sqlite", RECORD)
    sql(old, "ALTER TABLE records DROP COLUMN passed_checks;\nALTER TABLE records DROP COLUMN legal_when")
    sql(old, addition)
    new = written(tmp_path / "new.sqlite", record := changed(gpu="new", passed_checks="2-abc", legal_when="n % 8 == 0"))
    autotune("db", "merge", old, "-o", new)
    autotune("db", "merge", new, "-o", old)
    assert (store.read_all(new), store.read_all(old)) == ([record, RECORD], [RECORD, record])


def test_reading_takes_no_lock(tmp_path):
    path = written(tmp_path / "a.sqlite", RECORD)
    with closing(sqlite3.connect(path)) as holder:
        holder.execute("BEGIN EXCLUSIVE")
        assert store.read_all(path) == [RECORD]


def test_pruning_promotes_no_runner_up_and_keeps_the_users_kernels(autotune, tmp_path):
    own = changed(variant="own", source_hash="unknown")
    lost = [changed(gpu="other", source_hash="old"), changed(gpu="other", time_us=3.0)]
    path = written(tmp_path / "a.sqlite", RECORD, changed(source_hash="old", time_us=3.0), own, *lost)
    assert "Would remove 3 of 5" in autotune("db", "prune", path, "--dry-run") and len(store.read_all(path)) == 5
    assert autotune("db", "list", path).count("stale") == 1
    autotune("db", "prune", path)
    assert store.read_all(path) == [RECORD, own]


def test_a_full_disk_leaves_the_old_database(tmp_path):
    path = written(tmp_path / "a.sqlite", RECORD)
    before, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2 * len(before), limits[1]))
    try:
        with pytest.raises(store.DatabaseError, match="left as it was"):
            store.merge_into(path, [changed(fingerprint=str(number)) for number in range(2000)])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert path.read_bytes() == before and list(tmp_path.iterdir()) == [path]
