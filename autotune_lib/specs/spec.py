"""A spec with its source, and the catalogue of specs."""

import hashlib
import json
import re
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Generic

from typing_extensions import TypeVar

from autotune_lib import paths
from autotune_lib.specs.documents import read_fields, validated
from autotune_lib.specs.model import SpecFile
from autotune_lib.specs.tunable import Tunable

_INCLUDE = re.compile(r'^[ \t]*#include "([^"]+)".*$', re.MULTILINE)
_C_TYPES = {"float32": "float", "float64": "double", "float16": "struct Half", "bfloat16": "struct Bfloat"}

File = TypeVar("File", bound=Tunable, default=SpecFile, covariant=True)


@dataclass(frozen=True, eq=False)
class Spec(Generic[File]):
    file: File
    source: str  # includes inlined

    @property
    def name(self) -> str:
        return self.file.name

    @property
    def generality(self: "Spec") -> int:
        """Highest for the kernel that serves whatever the others do not."""
        return self.file.untuned.rank if self.file.untuned else -1

    @cached_property
    def source_hash(self) -> str:
        """Changes with whatever changes the time of a configuration, but not with the list of configurations."""
        fields = self.file.model_dump(mode="json")
        binding = json.dumps(
            {name: fields[name] for name in self.file.binding_fields if fields[name]}, separators=(",", ":")
        )
        return hashlib.sha256((self.source + binding).encode()).hexdigest()[:16]

    @cached_property
    def _words(self) -> frozenset[str]:
        return frozenset(re.findall(r"\w+", re.sub("//.*", "", self.source)))

    def render(self, dtype: str, constants: dict[str, int]) -> str:
        """The one text that is tuned, tested and run. Constants that it never names are left out."""
        lines = [f"constexpr int {name} = {int(value)};" for name, value in constants.items() if name in self._words]
        return "\n".join([f"using value_t = {_C_TYPES[dtype]};", *lines, self.source])


def load_spec(path: Path) -> Spec:
    file = validated(SpecFile, read_fields(path), path)
    return Spec(file, source_of(file, path))


def source_of(file: Tunable, path: Path, marked: bool = False) -> str:
    """If `marked`, a compiler's messages name the author's own files and lines."""
    source = _inline(file.source, path, set(), marked)
    if not re.search(rf"\b{file.name}\s*\(", source):
        raise ValueError(f"{path}: name: {file.source} has no kernel called {file.name}")
    return source


def read_source(name: str, wanted_by: Path) -> str:
    """A source with its quoted includes, each once. Files are looked for beside their user, then among our kernels."""
    return _inline(name, wanted_by, set(), marked=False)


def _inline(name: str, wanted_by: Path, seen: set[Path], marked: bool) -> str:
    path = next((folder / name for folder in (wanted_by.parent, paths.KERNELS) if (folder / name).is_file()), None)
    if path is None:
        raise ValueError(f"{wanted_by}: the source file {name} is neither beside it nor in {paths.KERNELS}")
    if path.resolve() in seen:
        return ""
    seen.add(path.resolve())
    text = path.read_text(encoding="utf-8-sig", errors="replace")

    def mark(lines_before: int) -> str:
        return f"\n#line {lines_before + 1} {json.dumps(path.name)}\n" * marked

    def included(match: re.Match[str]) -> str:
        return _inline(match[1], path, seen, marked) + mark(text.count("\n", 0, match.start()))

    return mark(0) + _INCLUDE.sub(included, text)


@cache
def catalogue() -> dict[str, Spec]:
    specs: dict[str, Spec] = {}
    for path in sorted(paths.SPECS.glob("*.yaml")):
        spec = load_spec(path)
        if specs.setdefault(spec.name, spec) is not spec:
            raise ValueError(f"{path}: name: another spec is already called {spec.name}")
    return specs


def specs_for(operation: str, dtype: str) -> list[Spec]:
    return [spec for spec in catalogue().values() if spec.file.operation == operation and dtype in spec.file.dtypes]
