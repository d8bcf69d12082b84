"""`autotune inspect`, with no GPU."""

import pytest
import scipy.io
from matplotlib.image import imread
from typer.testing import CliRunner

from autotune_lib.api.sparse_matrix import wrap
from autotune_lib.cli.main import app
from autotune_lib.database import store
from autotune_lib.gpu import driver
from autotune_lib.ops import PLANNED
from tests.matrices import csr, shuffled_blocks
from tests.records import example_record

NAME = "it's $\\blocks^$"


@pytest.fixture
def inspect(tmp_path, monkeypatch):
    monkeypatch.setattr(driver, "visible_gpus", list)

    def run(matrix, *arguments):
        scipy.io.mmwrite(tmp_path / f"{NAME}.mtx", wrap(matrix).to_scipy())
        return CliRunner().invoke(app, ["inspect", f"{NAME}.mtx", *arguments], catch_exceptions=False).output

    return run


def test_structure_predictions_and_picture(inspect):
    output = inspect(shuffled_blocks(60), "--plot")
    assert "960 x 960 with 46,080 entries" in output and "reordered: 100% of the entries lie in 180 dense" in output
    assert [line.split()[0] for line in output.splitlines() if " estimate " in line] == [each.name for each in PLANNED]
    picture = imread(f"{NAME}.png")[100:-100]
    is_orange = picture[..., 0] - picture[..., 2] > 0.3
    before, after = is_orange[:, : picture.shape[1] // 2].sum(), is_orange[:, picture.shape[1] // 2 :].sum()
    assert after > 5 * before + 1000


def test_a_matrix_with_no_entries(inspect, tmp_path):
    assert "3 x 2 with 0 entries" in inspect(csr([0] * 4, [], None, (3, 2)), "--plot", "empty.svg")
    assert "<svg" in (tmp_path / "empty.svg").read_text()


@pytest.mark.parametrize("arguments", [["other.mtx"], ["other.mtx", "--plot"], ["--dtype", "int8"]])
def test_mistakes(inspect, arguments):
    with pytest.raises(ValueError, match=r"other\.mtx: give one matrix|choose from"):
        inspect(shuffled_blocks(3), *arguments)


def test_a_table_by_its_columns(inspect, tmp_path, autotune):
    (tmp_path / "a.csv").write_text("n,a,b\n70,0,4\n")
    assert "5 x 5 with 1 entries" in autotune("inspect", "a.csv", "--columns", "a, 2")


def test_a_picture_replaces_no_database(inspect, tmp_path):
    store.write_all(path := tmp_path / "a.png", [record := example_record()])
    with pytest.raises(ValueError, match="is a database"):
        inspect(shuffled_blocks(3), "--plot", "a.png")
    assert store.read_all(path) == [record]
