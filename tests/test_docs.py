"""The docs' examples run, and their links lead somewhere."""

import doctest
import inspect
import re
import shlex
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.io
import typer
import yaml

import autotune_lib as at
from autotune_lib import paths
from autotune_lib.campaign.config import Campaign
from autotune_lib.cli.main import app
from autotune_lib.specs.array_file import ArrayFile
from autotune_lib.specs.nest import Nest
from benchmarks import pages
from benchmarks.__main__ import app as studies
from benchmarks.reference import public_names
from tests.matrices import SMALL

PAGES = [paths.ROOT / "README.md", *sorted((paths.ROOT / "docs").glob("*.md"))]


def blocks(language):
    pattern = re.compile(rf"^```{language}\n(.*?)^```", re.MULTILINE | re.DOTALL)
    return [pytest.param(text, id=page.name) for page in PAGES for text in pattern.findall(page.read_text())]


@pytest.mark.filterwarnings("ignore:.*energy")
@pytest.mark.parametrize("text", blocks("python"))
def test_python(text, put, autotune, monkeypatch):
    def ones(shape, dtype="float32"):
        return put(np.ones(shape), dtype)

    shapes = {"x": 3, "y": 3, "w": 4, **dict.fromkeys(("X", "Y", "a", "b", "c", "u", "out"), (3, 3))}
    names = {"at": at, "A": at.SparseMatrix(SMALL)} | {name: ones(shape) for name, shape in shapes.items()}
    if "import torch_geometric" in text:
        pytest.importorskip("torch_geometric")
    if "edge_index" in text:
        torch = pytest.importorskip("torch")
        names |= {
            "edge_index": torch.tensor([[0, 1], [1, 2]]),
            "num_nodes": 3,
            "x": torch.ones(3, 2, requires_grad=True),
        }
    if "cupy" in text and "cupy" not in type(names["x"]).__module__:
        monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(ones=ones, ndarray=()))
    scipy.io.mmwrite("matrix.mtx", SMALL)
    if "multiply.c" in text:
        pytest.importorskip("islpy")
        Path("multiply.c").write_text(blocks("c")[0].values[0])
    autotune("init", "my_kernels")
    exec(text.replace(".mtx.gz", ".mtx"), names)


@pytest.mark.parametrize("text", blocks("yaml"))
def test_yaml(text):
    fields = yaml.safe_load(text)
    if "source" not in fields:
        assert (
            Nest.model_validate(fields["nest"]).loops if "nest" in fields else Campaign.model_validate(fields).matrices
        )
    elif "extends" in fields:
        assert fields.keys() - {"extends"} <= ArrayFile.model_fields.keys()
    else:
        assert ArrayFile.model_validate(fields).written


@pytest.mark.parametrize("text", blocks("sh"))
def test_commands_and_their_options_exist(text):
    for line in text.splitlines():
        words = shlex.split(line.replace("python -m benchmarks", "studies"), comments=True)
        if words and words[0] in ("autotune", "studies"):
            command = typer.main.get_command({"autotune": app, "studies": studies}[words[0]]).commands[words[1]]
            command = getattr(command, "commands", {}).get("".join(words[2:3]), command)
            options = {option for parameter in command.params for option in parameter.opts}
            assert set(re.findall(r"--[\w-]+", " ".join(words))) <= options
        assert all(
            (paths.ROOT / word).exists() for word in words if word.startswith(("benchmarks/", "config/", "profiles/"))
        )


def test_the_tests_that_the_makefile_names_exist():
    """Its sanitizer targets need a GPU, so CI does not run them."""
    named = re.findall(r"(tests/[\w/.]+)(?:::(\w+))?", (paths.ROOT / "Makefile").read_text())
    assert named
    for name, test in named:
        assert (path := paths.ROOT / name).exists()
        assert not test or f"def {test}(" in path.read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for name, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        headings = re.findall(r"^#+ (.*)", (page.parent / name if name else page).read_text(), re.MULTILINE)
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


def test_the_tables_the_chart_and_the_reference_are_those_that_the_repository_gives():
    """`python -m benchmarks pages` writes them."""
    wanted = pages.as_they_should_be()
    assert {path: path.read_text("utf-8") for path in wanted} == wanted
    assert sorted(name for text in wanted.values() for name in pages.PART.findall(text)) == sorted(pages.MAKERS)


PUBLIC = public_names()


@pytest.mark.parametrize("name", PUBLIC)
def test_every_public_name_has_an_example_that_runs(name):
    names = {"at": at, "np": np, "scipy": scipy}
    if re.search(r">>> .*torch", inspect.getdoc(PUBLIC[name])):
        names |= {module: pytest.importorskip(module) for module in ("torch", "torch_geometric")}
    test = doctest.DocTestParser().get_doctest(inspect.getdoc(PUBLIC[name]), names, name, None, None)
    failed, attempted = doctest.DocTestRunner().run(test)
    assert attempted and not failed
