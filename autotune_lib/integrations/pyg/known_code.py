"""Tells whether the functions that a layer's kernels stand in for are those that we know.

A function is known by a digest of its syntax tree, which is the same under every Python and every formatting.
`known_code.json` has the digests, and `python -m benchmarks.known_code` adds those of the PyG that is installed.
"""

import ast
import hashlib
import json
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import repeat
from operator import is_
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import torch_geometric

TABLE = Path(__file__).with_suffix(".json")
KNOWN: dict[str, list[str]] = json.loads(TABLE.read_text("utf-8"))
# The last two fields only say which error a `raise` raises.
_WITHOUT_EFFECT = ("annotation", "returns", "type_comment", "kind", "ctx", "exc", "cause")


class Place(NamedTuple):
    """An attribute of a class or a module, and its entry in the table."""

    owner: Any
    name: str
    entry: str


def _hashed(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def _spelt(node: Any) -> str:
    """Serialises a syntax tree without docstrings, and without the empty fields that each new Python adds."""
    if isinstance(node, list):
        return " ".join(filter(None, map(_spelt, node)))
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
        return ""
    if not isinstance(node, ast.AST):
        return repr(node)
    fields = [(name, each) for name, each in ast.iter_fields(node) if name not in _WITHOUT_EFFECT]
    parts = [f"{name}={_spelt(each)}" for name, each in fields if each not in (None, [])]
    return f"{type(node).__name__}({', '.join(parts)})"


def _nested(code: CodeType) -> Iterator[CodeType]:
    for each in code.co_consts:
        if isinstance(each, CodeType):
            yield from (each, *_nested(each))


@cache
def _digests_in(loader: Any, module: str) -> dict[CodeType, str]:
    """Maps each function's code object in a module's file to its digest. Code made or edited at run time is absent."""
    if (source := loader.get_source(module)) is None:
        return {}
    nodes = [each for each in ast.walk(ast.parse(source)) if isinstance(each, ast.FunctionDef)]
    starting = {(each.name, (each.decorator_list[0] if each.decorator_list else each).lineno): each for each in nodes}
    found = {code: starting.get((code.co_name, code.co_firstlineno)) for code in _nested(loader.get_code(module))}
    return {code: _hashed(_spelt(node)) for code, node in found.items() if node}


@cache
def _digest_of_templates() -> str:
    folder = Path(torch_geometric.nn.conv.__file__).parent
    return _hashed("".join(each.read_text("utf-8") for each in sorted(folder.glob("*.jinja"))))


def digest_of(found: Any) -> str | None:
    """Returns what identifies `found` in the table, or None unless PyG, torch's `functional` or we defined it."""
    if found is None:
        return "absent"
    if type(found) is ModuleType:
        return found.__name__
    if type(found) is not FunctionType:
        return None
    # A wrapper can take over a function's names, but not its globals or its code.
    names, code = found.__globals__, found.__code__
    module = names.get("__name__", "")
    if code.co_filename != names.get("__file__"):
        return None
    if module.startswith((f"{__package__}.", "torch.nn.functional")):
        return f"{module.partition('.')[0]} {code.co_name}"
    if not module.startswith("torch_geometric."):
        return None
    if module.endswith(("_propagate", "_edge_updater")):  # PyG generates these modules from its templates
        return f"generated {code.co_name} {_digest_of_templates()}"
    digest = _digests_in(names["__loader__"], module).get(code)
    return f"{digest} {digest_of(found.__wrapped__)}" if hasattr(found, "__wrapped__") else digest


def _obstacle(place: Place) -> str:
    if (digest := digest_of(getattr(place.owner, place.name, None))) in KNOWN.get(place.entry, ()):
        return ""
    name = f"{place.owner.__name__.rpartition('.')[2]}.{place.name}"
    if digest is None:
        return f"{name} has been replaced"
    return f"{name} is not code that we know (this is PyG {torch_geometric.__version__})"


class CodeCheck:
    """Checks that places hold known code. The result is valid until a function or code object there is replaced."""

    def __init__(self, places: Sequence[Place]) -> None:
        self.obstacle = next(filter(None, map(_obstacle, places)), "")
        # Methods that are absent as expected are not watched: they are slow to look up, and only watched code could
        # call them.
        held = {place[:2]: getattr(place.owner, place.name, None) for place in places}
        held = {place: each for place, each in held.items() if each is not None or self.obstacle}
        held |= {(each, "__code__"): each.__code__ for each in held.values() if type(each) is FunctionType}
        (self._owners, self._names), self._held = zip(*held, strict=True), list(held.values())

    def holds(self) -> bool:
        return all(map(is_, map(getattr, self._owners, self._names, repeat(None)), self._held))
