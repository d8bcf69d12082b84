"""Each package imports only from those before it in docs/architecture.md, and no module's imports lead back to it."""

import ast
import re
from graphlib import TopologicalSorter

from autotune_lib import paths

PACKAGE = paths.ROOT / "autotune_lib"


def ranks():
    rows = re.findall(r"^\| (`[a-z`, ]+`) \|", (paths.ROOT / "docs" / "architecture.md").read_text(), re.MULTILINE)
    return {name: rank for rank, row in enumerate(rows) for name in re.findall(r"\w+", row)}


def imported(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom | ast.Import):
            start = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from ((start + alias.name).split(".") for alias in node.names)


def test_the_packages_keep_their_order():
    order = ranks()
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} == order.keys()
    backwards = [
        (str(path.relative_to(PACKAGE)), ".".join(parts))
        for package, rank in order.items()
        for path in (PACKAGE / package).rglob("*.py")
        for parts in imported(path)
        if parts[0] == "benchmarks" or (parts[0] == "autotune_lib" and parts[1:] and order.get(parts[1], -1) > rank)
    ]
    assert backwards == []


def test_no_imports_form_a_circle():
    files = {path.relative_to(paths.ROOT).with_suffix("").parts: path for path in PACKAGE.rglob("*.py")}
    modules = {parts[:-1] if parts[-1] == "__init__" else parts: path for parts, path in files.items()}
    named = {module: [tuple(parts) for parts in imported(path)] for module, path in modules.items()}
    graph = {module: {each if each in modules else each[:-1] for each in names} for module, names in named.items()}
    assert set(TopologicalSorter(graph).static_order()) >= modules.keys()  # which raises an error that names a circle
