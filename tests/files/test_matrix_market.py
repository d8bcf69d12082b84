"""Every field of a Matrix Market file is a whole valid number, and a file that loads is what it plainly says."""

import gc
import random
from pathlib import Path

import numpy as np
import pytest

import autotune_lib as at
from autotune_lib.matrix.readers.market_entries import CheckedEntries
from tests.files import plain_readers
from tests.files.plain_readers import BANNER, EDGE_FILES, MARKET_FILES, assert_same, changed


def dense(text):
    Path("a.mtx").write_text(f"{BANNER} {text}".replace(" / ", "\n"))
    return at.load("a.mtx").to_scipy().toarray()


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("coordinate real general / 1 2 2 / % late / 1 1 +1.5 / +1 2.0 7", [[1.5, 7]]),
        ("coordinate real general / 1 2 2 / 1 1 -.5E+1 / 1 2 -Infinity", [[-5, -np.inf]]),
        ("coordinate pattern symmetric / 2 2 2 / 2 1 / 1 2", [[0, 1], [1, 0]]),
        ("coordinate real symmetric / 3 3 3 / 1 2 5 / 3 1 6 / 2 1 5", [[0, 5, 6], [5, 0, 0], [6, 0, 0]]),
        ("coordinate real skew-symmetric / 2 2 2 / 2 1 5 / 1 2 -5", [[0, -5], [5, 0]]),
        ("coordinate real symmetric / 2 2 0", [[0, 0], [0, 0]]),
        ("array real general / 0 0", np.zeros((0, 0))),
        ("array real general / 0 3", np.zeros((0, 3))),
        ("array real skew-symmetric / 1 1", [[0]]),
        ("array integer general / 2 3 / 1 / 2 / 3 / 4 / 5 / 6", [[1, 3, 5], [2, 4, 6]]),
    ],
)
def test_unusual_files_that_are_plain(text, wanted):
    np.testing.assert_array_equal(dense(text), np.array(wanted, "float64"), strict=True)


@pytest.mark.parametrize(
    "entry",
    ["1 1 0.25-101", "1 1 1.5 2.5", "1 1", "1 2.5", "1 1.5 7", "1 1 1e", "1 1 1e+", "1 1 1.2.3", "1 1 3-5",
     "1 1 -", "1 1 nanx", "1 1 1e5e5", "1 1 --1", "1 1 0x10", "1 1 1_0",
     "1 1e0 1", "0 1 1", "1 3 1", "1 1 1 % note"],
)  # fmt: skip
@pytest.mark.parametrize("before", [0, 70_000])
def test_a_spoilt_entry_is_refused_with_its_line(entry, before):
    with pytest.raises(ValueError, match=rf"(?i)line {before + 5}\b"):
        dense(
            f"coordinate real general / % note /  / 2 2 {before + 2} / "
            + "2 2 -1.5e-3 / " * before
            + f"{entry} / 2 2 1"
        )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("array real symmetric / 2 3000 / " + "1 / " * 6000, "line 2 .*is square"),
        ("coordinate real symmetric / 2 3 1 / 1 3 1", "is square"),
        ("array real symmetric / 2 2 / 1 / 2", "after 2 of the 3"),
        ("array real general / 1 2 / 1 2", "line 3 has 2 fields"),
        ("array real general / 0 0 / 1", "line 3 is an entry beyond"),
        ("coordinate pattern general / 1 1 1 / 1 1 5", "line 3 has 3 fields"),
        ("coordinate real symmetric / 2 2 2 / 2 1 5 / 1 2 6", r"\(1, 2\) comes to 6.0 and \(2, 1\) to 5.0"),
        ("coordinate real general / 2 2 1 1 / 1 1 1", "line 2"),
        ("array pattern general / 1 1", "contradicts"),
        ("coordinate real / 1 1 0", "needs general or"),
    ],
    ids=lambda value: value[:40],
)
def test_wrong_counts_and_contradictions(text, cause):
    with pytest.raises(ValueError, match=cause):
        dense(text)


def test_a_refused_file_leaves_nothing_behind():
    with pytest.raises(ValueError, match="line 3"):
        dense("coordinate real general / 2 2 1 / 1 1 1x")
    gc.collect()
    assert not any(type(each) is CheckedEntries for each in gc.get_objects())


def check_a_changed_file(chance, folder):
    """Whether it loaded."""
    is_market = chance.random() < 0.7
    path, contents = (
        folder / ("a.mtx" if is_market else "a.txt"),
        changed(chance.choice(MARKET_FILES if is_market else EDGE_FILES), chance),
    )
    path.write_bytes(contents)
    try:
        matrix = at.load(path)
    except ValueError as error:
        assert str(error).startswith(f"{path} cannot be read")
        return False
    if is_market or not plain_readers.may_have_a_title(contents):
        assert_same(matrix, (plain_readers.plain_market if is_market else plain_readers.plain_edges)(contents))
    return True


def test_a_file_that_loads_is_what_a_plain_reader_makes_of_it(tmp_path):
    chance = random.Random(0)
    assert 300 < sum(check_a_changed_file(chance, tmp_path) for _ in range(3000)) < 2000
