import bz2
import csv
import gzip

import pytest

import autotune_lib as at
from tests.matrices import SMALL

TEXT = b"%%MatrixMarket matrix coordinate real general\n% a note\n3 3 5\n1 1 1\n1 3 2\n3 2 3\n3 3 1.5\n3 3 2.5\n"


@pytest.mark.parametrize(
    ("name", "contents"),
    [
        ("a.mtx", TEXT),
        ("a.mtx.gz", gzip.compress(TEXT, mtime=0)),
        ("a.mtx.bz2", bz2.compress(TEXT)),
        ("A.MTX.GZ", gzip.compress(TEXT, mtime=0)),
        ("my matrix é.mtx", TEXT),
        ("windows.mtx", TEXT.replace(b"\n", b"\r\n")),
        ("bom.mtx", b"\xef\xbb\xbf" + TEXT),
        ("halves in integers.mtx", TEXT.replace(b"real", b"integer")),
        ("tabs.mtx", TEXT.replace(b"1 3 2", b"1\t3\t2")),
        ("blank.mtx", TEXT.replace(b"3 2 3\n", b"\n3 2 3\n") + b"\n\n"),
        ("no final newline.mtx", TEXT.rstrip()),
        ("space at the end.mtx", TEXT.rstrip() + b" "),
        ("capitals.mtx", TEXT.replace(b"matrix coordinate real general", b"MATRIX Coordinate REAL General")),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_files_as_people_save_them(tmp_path, name, contents):
    (tmp_path / name).write_bytes(contents)
    A = at.load(name)
    assert (A.nnz, A.to_scipy().toarray().tolist()) == (4, SMALL.toarray().tolist())


@pytest.mark.parametrize(
    ("name", "contents", "cause"),
    [
        ("cut.mtx", TEXT[:-8], "Truncated"),
        ("cut.mtx.gz", gzip.compress(TEXT, mtime=0)[:-20], "ended before"),
        ("plain.mtx.gz", TEXT, "Not a gzipped file"),
        ("mac.mtx", TEXT.replace(b"\n", b"\r"), "carriage return"),
        ("empty.mtx", b"", "banner"),
        ("outside.mtx", TEXT.replace(b"3 2 3", b"4 2 3"), "out of bounds"),
        ("complex.mtx", TEXT.replace(b"real", b"complex"), "complex"),
        ("huge.mtx", TEXT.replace(b"3 3 5", b"3 3 99999999999"), "the limit is"),
        ("comma.mtx", TEXT.replace(b"1.5", b"1,5"), "hold ','"),
        ("fortran.mtx", TEXT.replace(b"1.5", b"15D-1"), "hold 'D'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, name, contents, cause):
    (tmp_path / name).write_bytes(contents)
    with pytest.raises(ValueError, match=f"{name} cannot be read.*{cause}"):
        at.load(name)


def test_a_missing_file():
    with pytest.raises(FileNotFoundError, match=r"absent\.mtx"):
        at.load("absent.mtx")


def test_the_formats_public_files(public_files):
    with (public_files / "SOURCES.tsv").open() as table:
        rows = list(csv.DictReader(table, delimiter="\t"))
    assert rows
    for row in rows:
        if row["error"] or "complex" in row["dtype"]:
            with pytest.raises(ValueError, match=row["file"]):
                at.load(public_files / row["file"])
        else:
            A = at.load(public_files / row["file"])
            assert "{}x{}".format(*A.shape) == row["shape"], row["file"]
            assert A.to_scipy().sum() == pytest.approx(float(row["sum"])), row["file"]
