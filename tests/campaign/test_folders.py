"""Which files of a folder are tuned, and what is said of the others."""

import os
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse

from autotune_lib.campaign.config import load_campaign
from autotune_lib.campaign.inputs import inputs_of
from autotune_lib.database import store
from tests.files.test_kinds import EDGES, KONECT, NETWORKX, POINTS, RIGHT_HAND_SIDE, TEXT, saved, zipped
from tests.matrices import SMALL, archive

LATIN_1 = os.fsdecode(b"caf\xe9")
MATRICES = {
    "good.mtx": TEXT,
    "good_unscaled.mtx": TEXT,
    "roads.zip": zipped({"roads.mtx": TEXT, "readme.html": b""}),
    "deep/flow.tgz": archive({"flow/flow.mtx": TEXT}),
    "out.met": KONECT,
    "nx.txt": NETWORKX,
    "plain.txt": EDGES,
    "ratings.csv": b"userId,movieId,rating\n1,2,3.5\n",
    "parents.txt": "".join(f"{node} {node // 2}\n" for node in range(1, 20)).encode(),
    "saved.npz": saved(scipy.sparse.save_npz, SMALL),
}
OTHERS = {
    "manifest.csv": (b"name,rows,cols,nnz\ngood,3,3,4\n", "no header that names a source"),
    "sizes.txt": (b"3 4\n10 50\n", "its name"),
    "log.csv": (b"3,5\n4,3\n", "its name"),
    "run.csv": (b"epoch,errors\n0,5\n1,3\n", "'epoch', 'errors'"),
    "curve.csv": (b"1,200\n2,180\n3,170\n4,150\n5,149\n", "only number the lines"),
    "good_b.mtx": (RIGHT_HAND_SIDE, "belongs to good.mtx"),
    "good_coord.mtx": (POINTS, "belongs to good.mtx"),
    "load.mtx": (RIGHT_HAND_SIDE, "a vector"),
    "waves.mtx": (TEXT.replace(b"real", b"complex"), "complex"),
    "mesh.graph": (b"3 2\n2\n1 3\n2\n", "METIS"),
    "boeing.tar.gz": (archive({"a/a.rb": b"", "a/a_b.mtx": RIGHT_HAND_SIDE}), "Rutherford-Boeing"),
    "code.tar.gz": (archive({"a.py": b"", "b.py": b""}), "none of its files"),
    "two.zip": (zipped({"a.mtx": TEXT, "b.mtx": TEXT}), "unpack it"),
    "weights.npz": (saved(np.savez, np.eye(2)), "save_npz"),
    "dense.mat": (saved(scipy.io.savemat, {"x": np.eye(2)}), "one sparse variable"),
    "plot.py": (b"", "suffix"),
    "._good.mtx": (b"\0", "hidden"),
}


def write(files):
    for name, contents in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(contents)


@pytest.fixture
def search(capsys):
    """Returns the files that are tuned, and the reason for each that is passed over."""

    def run(*entries):
        inputs = inputs_of(load_campaign(None, {"matrices": list(entries), "kernels": []}))
        lines = capsys.readouterr().err.replace(f"{Path.cwd()}/", "").splitlines()[1:]
        return [os.path.relpath(each.file) for each in inputs], dict(line.strip().split(": ", 1) for line in lines)

    return run


def test_each_file_is_tuned_or_named_with_a_reason(search):
    write(MATRICES | {name: contents for name, (contents, _) in OTHERS.items()})
    tuned, reasons = search(".")
    assert (tuned, reasons.keys()) == (sorted(MATRICES), OTHERS.keys())
    assert {name: reasons[name] for name, (_, reason) in OTHERS.items() if reason not in reasons[name]} == {}


def test_a_file_that_is_listed_is_tuned_whatever_its_name(search):
    write({"m/a.mtx": TEXT, "m/log.csv": b"1,5\n2,3\n"})
    assert search("m", "m/log.csv") == (["m/a.mtx", "m/log.csv"], {})


def test_programs_and_results_are_not_searched(search):
    inside = (".venv/lib", "env/lib", "results/local/downloads/G", "old/downloads/G")
    write({"a.mtx": TEXT, "env/pyvenv.cfg": b"", "old/jobs.txt": b""} | {f"{each}/b.mtx": TEXT for each in inside})
    tuned, reasons = search(".")
    assert tuned == ["a.mtx"]
    assert reasons.keys() == {".venv", "env", "results/local/downloads", "old/downloads", "old/jobs.txt"}


def test_links_are_followed_to_each_matrix_once(search):
    write({"m/a.mtx": TEXT, "store/b.mtx": TEXT})
    links = {"linked": "../store", "again": "../store", "0.mtx": "a.mtx", "up": "..", "gone.mtx": "x", "loop": "loop"}
    for name, target in links.items():
        Path("m", name).symlink_to(target)
    os.mkfifo("m/pipe.mtx")
    tuned, reasons = search("m", "store")
    assert tuned == ["m/a.mtx", "m/again/b.mtx"]
    assert {name: reason.partition(":")[0] for name, reason in reasons.items()} == {
        "m/linked": "it is the same as m/again",
        "m/up": "it is a link to a folder above it",
        "m/gone.mtx": "it is a link that leads nowhere",
        "m/loop": "it is a link that leads nowhere",
        "m/pipe.mtx": "it is no ordinary file",
    }


def test_many_files_of_a_kind_share_a_line(search):
    write({"m/a.mtx": TEXT} | {f"m/{number}.png": b"" for number in range(30)})
    assert list(search("m")[1]) == ["m/*.png, 30 files"]


def test_a_folder_with_no_matrix_says_what_it_has(search):
    write({"m/mesh.graph": b""})
    with pytest.raises(ValueError, match=r"holds no matrix.*\n.*mesh.graph: the METIS format"):
        search("m")


def test_a_campaign_takes_names_that_are_not_utf_8(project):
    folder = project.work / "matrices" / LATIN_1
    write({folder / f"{LATIN_1}.graph": b"", folder / "broken.mtx": TEXT[:-8]})
    (project.work / "matrices/first.mtx").rename(folder / f"{LATIN_1}.mtx")
    output = project.autotune("campaign", "campaign.yaml", status=1)
    assert r"caf\xe9.graph: the METIS format" in output and r"caf\xe9/broken.mtx cannot be read" in output
    assert {each.matrix for each in store.read_all(project.work / "results/local/tuned.sqlite")} == {r"caf\xe9"}
