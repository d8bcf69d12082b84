import bz2
import csv
import gzip
import io
import lzma
import re
import zipfile

import numpy as np
import pytest
import scipy.io
import scipy.sparse

import autotune_lib as at
from tests.matrices import SMALL, archive

TEXT = b"%%MatrixMarket matrix coordinate real general\n% a note\n3 3 5\n1 1 1\n1 3 2\n3 2 3\n3 3 1.5\n3 3 2.5\n"
EDGES = b"0 0 1\n0 2 2\n2 1 3\n2 2 1.5\n2 2 2.5\n"
KONECT = b"% asym positive\n% 5 3 3\n" + EDGES.replace(b"\n", b"\t1200000000\n")
NETWORKX = b"""0 0 {}
0 2 {'weight': 2}
2 1 {'color': 'a # b, c', 'weight': np.float64(3.0)}
2 2 {'weight': 3e0, 'more': {'weight': 9}}
2 2 {'color': 'red'}
"""
RIGHT_HAND_SIDE = b"%%MatrixMarket matrix array real general\n3 1\n7\n8\n9\n"
POINTS = b"%%MatrixMarket matrix coordinate real general\n3 2 1\n1 1 7\n"


def saved(save, contents):
    file = io.BytesIO()
    save(file, contents)
    return file.getvalue()


def zipped(members):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as packed:
        for name, contents in members.items():
            packed.writestr(name, contents)
    return file.getvalue()


@pytest.mark.parametrize(
    ("name", "contents"),
    [
        ("a.mtx", TEXT),
        ("a.mtx.xz", lzma.compress(TEXT)),
        ("a.csv.xz", lzma.compress(EDGES)),
        ("a.mtx.zip", zipped({"a": TEXT})),
        ("from a mac.zip", zipped({"a/": b"", "a/a.txt": EDGES, "__MACOSX/a/._a.txt": b"\0", "a/.DS_Store": b""})),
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
        ("small banner.mtx", TEXT.replace(b"MatrixMarket", b"matrixmarket")),
        ("blank start.mtx", b"\n \n" + TEXT.replace(b"note\n", b"note\n\n\t\n")),
        ("saved as text.txt", TEXT),
        ("no suffix", TEXT),
        ("a.tar.gz", archive({"a/a_b.mtx": b"other", "a/._a.mtx": b"", "a/a.mtx": TEXT})),
        ("renamed.tar.gz", archive({"notes.txt": b"", "b.mtx": TEXT})),
        ("a.tgz", archive({"a_b.mtx": RIGHT_HAND_SIDE, "a.mtx": TEXT, "a_coord.mtx": POINTS})),
        ("packed twice.tgz", archive({"./a/a_b.mtx": RIGHT_HAND_SIDE, "./a/a.mtx.gz": gzip.compress(TEXT, mtime=0)})),
        ("unpacked by a browser.tar.gz", gzip.decompress(archive({"a/a.mtx": TEXT}))),
        ("matlab.tar.gz", archive({"a/a_b.mtx": RIGHT_HAND_SIDE, "a/a.mat": saved(scipy.io.savemat, {"K": SMALL})})),
        ("with a readme.zip", zipped({"a.mtx": TEXT, "readme.html": b"<p>Please cite.</p>"})),
        ("with numbers in a readme.zip", zipped({"README.txt": b"2024 1\n", "a.txt": EDGES, "LICENSE": b"MIT"})),
        ("with labels.zip", zipped({"a.edges": EDGES, "a.node_labels": b"0 1\n", "labels.csv": b"0,1\n"})),
        ("suitesparse.zip", zipped({"a\\a_Z.mtx": TEXT.replace(b"1.5", b"9"), "a\\a.mtx": TEXT})),
        ("nested.zip", zipped({"a.tar.gz": archive({"a/a.mtx": TEXT}), "README": b"Cite us."})),
        ("konect.tbz2", bz2.compress(gzip.decompress(archive({"a/meta.a": b"", "a/out.a": KONECT})))),
        ("out.a", KONECT),
        ("networkx.edgelist", NETWORKX),
        ("networkx.csv", NETWORKX.replace(b" ", b",", 2)),
        *((f"{form}.npz", saved(scipy.sparse.save_npz, SMALL.asformat(form))) for form in ("csr", "csc", "coo")),
        ("suitesparse.mat", saved(scipy.io.savemat, {"Problem": {"name": "a", "A": SMALL, "b": SMALL[:1]}})),
        ("own.mat", saved(scipy.io.savemat, {"n": 3, "K": SMALL})),
        ("snap.txt.gz", gzip.compress(b"# Nodes: 3, Edges: 4\n# From\tTo\n" + EDGES.replace(b" ", b"\t"), mtime=0)),
        ("konect.edges", b"% asym\n" + EDGES.replace(b" ", b"  ").replace(b"\n", b" \n")),
        ("plain.csv", EDGES.replace(b" ", b",")),
        (
            "excel.csv",
            b"\xef\xbb\xbfNode 1;Node 2;St\xe4rke\r\n" + EDGES.replace(b" ", b";").replace(b"\n", b"\r\n;;\r\n"),
        ),
        ("quoted.csv", b'"a", "b", "c"\n' + re.sub(rb"[\d.]+", rb'"\g<0>"', EDGES).replace(b" ", b", ")),
        ("header.tsv", b"from node\tto node\tweight\n" + EDGES.replace(b" ", b"\t")),
        ("pandas.csv", b",Target,time,Source,Weight\n0,0,9,0,1\n1,2,9,0,2\n2,1,9,2,3\n3,2.0,9,2.0,4\n"),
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
        ("cut.mtx", TEXT[:-8], "line 7, after 4 of the 5"),
        ("cut.mtx.gz", gzip.compress(TEXT, mtime=0)[:-20], "ended before"),
        ("cut.mtx.xz", lzma.compress(TEXT)[:-20], "ended before"),
        ("two.zip", zipped({"a.mtx": TEXT, "b.mtx": TEXT}), "has a.mtx, b.mtx"),
        ("parts.zip", zipped({"p0.csv": b"source,target\n0,1\n", "p1.csv": b"1,2\n2,0\n"}), "has p0.csv, p1.csv"),
        ("cut.mtx.zip", zipped({"a.mtx": TEXT})[:-9], "not a zip file"),
        ("plain.mtx.gz", TEXT, "Not a gzipped file"),
        ("mac.mtx", TEXT.replace(b"\n", b"\r"), "carriage return"),
        ("empty.mtx", b"", "banner"),
        ("outside.mtx", TEXT.replace(b"3 2 3", b"4 2 3"), "out of bounds"),
        ("complex.mtx", TEXT.replace(b"real", b"complex"), "complex"),
        ("huge.mtx", TEXT.replace(b"3 3 5", b"3 3 99999999999"), "the limit is"),
        ("claims.mtx", TEXT.replace(b"3 3 5", b"3 3 2000000000"), "more than a file of its size"),
        ("claims.mtx.gz", gzip.compress(TEXT.replace(b"3 3 5", b"3 3 2000000000"), mtime=0), "more than a file"),
        ("dense.mtx", b"%%MatrixMarket matrix array real general\n40000 40000\n1\n", "more than a file"),
        ("tall.mtx", TEXT.replace(b"3 3 5", b"2000000000 3 5"), "a side of 2,000,000,000"),
        ("separator.mtx", TEXT.replace(b"3 3 5", b"3,3,5"), "line 3 holds '3,3,5'"),
        ("wide.mtx", TEXT.decode().encode("utf-16"), "not UTF-8"),
        ("two.tar.gz", archive({"a.mtx": TEXT, "b.mtx": TEXT}), "has a.mtx, b.mtx"),
        ("rb.tar.gz", archive({"a/a_b.mtx": RIGHT_HAND_SIDE, "a/a.rb": b"a"}), "a/a.rb.*Rutherford-Boeing"),
        ("square part.tar.gz", archive({"a/a_Z.mtx": TEXT, "a/a.pse": b"a"}), "Rutherford-Boeing"),
        ("no main file.tar.gz", archive({"a/a_b.mtx": RIGHT_HAND_SIDE}), "none of its files.*a_b.mtx"),
        ("unknown main file.zip", zipped({"a/a_coord.mtx": POINTS, "a/a.bin": b"a"}), "none of its files"),
        ("program.zip", zipped({"a.py": b"", "b.c": b""}), "none of its files.*a.py, b.c"),
        ("mesh.graph", b"3 2\n2\n1 3\n2\n", "METIS format is not supported"),
        ("code.edgelist", b"0 1 {'weight': open('written', 'w')}\n", "needs a dictionary with a number"),
        ("words.edgelist", b"0 1 {}\n1 2 {'weight': 'heavy'}\n", "1 2 .* needs a dictionary with a number"),
        ("cut.tar.gz", archive({"a/a.mtx": TEXT})[:90], "ended before|could not be opened"),
        ("dense.npz", saved(np.savez, np.eye(3)), "save_npz"),
        ("text.npz", TEXT, "save_npz"),
        ("complex.npz", saved(scipy.sparse.save_npz, SMALL * 1j), "complex"),
        ("outside.npz", saved(scipy.sparse.save_npz, scipy.sparse.csc_array(([1], [7], [0, 1]), (2, 1))), "indices"),
        ("two.mat", saved(scipy.io.savemat, {"K": SMALL, "M": SMALL}), "has K, M"),
        ("new.mat", b"MATLAB 7.3".ljust(124) + b"\0\2IM", "-v7"),
        ("damaged.mat", saved(scipy.io.savemat, {"K": SMALL}).replace(b"\x09\0\0\0 ", b"\x7f\0\0\0 "), "damaged|Error"),
        ("empty.mat", b"", "empty|truncated"),
        ("short.smtx", b"2, 2, 2\n0 1 2\n0\n", "3 row starts up to 2"),
        ("outside.smtx", b"2, 2, 2\n0 1 2\n0 2\n", "indices"),
        ("huge.smtx", b"2, 2, 2000000000\n", "more than a file"),
        ("names.csv", b"from,to\nann,bo\n", "'ann,bo'.*Nodes must be numbers"),
        ("decimal comma.csv", b"0;1;0,5\n", "'0;1;0,5'.*as in 1.5"),
        ("ragged.txt", b"0 1\n1 2 5\n", "line 2.* 3 fields, and not 2"),
        ("four.txt", b"0 1 1 1234\n", "4 columns"),
        ("negative.txt", b"0 -1\n", "whole numbers from 0"),
        ("far.txt", b"0 900000000\n", "renumber"),
        ("only a header.csv", b"source,target\n", "no edge"),
        ("wide.csv", "0,1\n".encode("utf-16"), "not UTF-8"),
        ("comma.mtx", TEXT.replace(b"1.5", b"1,5"), "line 7 holds '1,5'"),
        ("fortran.mtx", TEXT.replace(b"1.5", b"15D-1"), "line 7 holds '15D-1'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, name, contents, cause):
    (tmp_path / name).write_bytes(contents)
    with pytest.raises(ValueError, match=f"(?s){name} cannot be read.*({cause})"):
        at.load(name)


@pytest.mark.parametrize(
    ("name", "contents"),
    [
        ("a.smtx", b"3, 3, 3\n0 2 2 3 \n2 0 1 \n"),
        ("windows.smtx", b"\xef\xbb\xbf3,3,3\r\n\r\n0 2 2 3\r\n0 2 1"),
        ("a.txt", b"0 0\n0 2\n2 1"),
        ("times.csv", b"u,v,timestamp\n0,0,77\n0,2,78\n2,1,79\n"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_patterns(tmp_path, name, contents):
    (tmp_path / name).write_bytes(contents)
    assert at.load(name).to_scipy().toarray().tolist() == [[1, 0, 1], [0, 0, 0], [0, 1, 0]]


@pytest.mark.parametrize(
    ("name", "side", "entries", "total"),
    [
        ("p2p-Gnutella06.txt.gz", 8717, 31525, 31525),
        ("tvshow_edges.csv", 3892, 17262, 17262),
        ("dlmc_transformer_mag90_q.smtx", 512, 26214, 26214),
        ("494_bus.mat", 494, 1666, 2198.655747),
    ],
)
def test_public_samples_of_the_other_formats(public_files, name, side, entries, total):
    A = at.load(public_files.parent / "other" / name)
    assert (A.shape, A.nnz, A.to_scipy().sum()) == ((side, side), entries, pytest.approx(total))


@pytest.mark.parametrize(
    ("text", "entries"),
    [
        ("% sym positive\n1 2\n2 1\n1 2\n2 3\n3 3\n", {(1, 2): 3, (2, 1): 3, (2, 3): 1, (3, 2): 1, (3, 3): 1}),
        ("% sym multiweighted\n1\t2 4\n2\t1 0.5\n", {(1, 2): 4.5, (2, 1): 4.5}),
        ("% sym unweighted\n1 2\n2 1\n", {(1, 2): 1, (2, 1): 1}),
        ("% sym dynamic\n1 2 +1 5\n2 1 -1 6\n2 3 +1 7\n", {(2, 3): 1, (3, 2): 1}),
        ("% asym positive\n2 2\n1 2\n1 2\n", {(2, 2): 1, (1, 2): 2}),
    ],
)
def test_konects_first_line_says_whether_edges_repeat(tmp_path, text, entries):
    (tmp_path / "a.edges").write_text(text)
    assert dict(at.load("a.edges").to_scipy().todok().items()) == entries


def test_any_attribute_of_networkx_can_be_the_weight(tmp_path):
    (tmp_path / "a.txt").write_text("0 1 {'weight': 4, 'km': 7}\n1 0 {'km': 0.5}\n")
    assert at.load("a.txt", columns=(0, 1, "km")).to_scipy().toarray().tolist() == [[0, 7], [0.5, 0]]
    assert at.load("a.txt", columns=(0, 1)).to_scipy().toarray().tolist() == [[0, 1], [1, 0]]
    with pytest.raises(ValueError, match="a number as its 'miles'"):
        at.load("a.txt", columns=(0, 1, "miles"))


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
