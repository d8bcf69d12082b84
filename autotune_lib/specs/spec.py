"""A spec with its source, and the catalogue of specs."""

import hashlib
import re
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from autotune_lib import paths
from autotune_lib.specs.documents import read_fields, validated
from autotune_lib.specs.model import SpecFile

_INCLUDE = re.compile(r'^[ \t]*#include "([^"]+)".*$', re.MULTILINE)
_C_TYPES = {"float32": "float", "float64": "double", "float16": "struct Half", "bfloat16": "struct Bfloat"}


@dataclass(frozen=True, eq=False)
class Spec:
    file: SpecFile
    source: str  # includes inlined

    @property
    def name(self) -> str:
        return self.file.name

    @property
    def generality(self) -> int:
        """Highest for the kernel that serves whatever the others do not."""
        return self.file.untuned.rank if self.file.untuned else -1

    @cached_property
    def source_hash(self) -> str:
        """Changes with whatever changes the time of a configuration, but not with the list of configurations."""
        optional = [name for name in ("terms", "constants", "workspace") if getattr(self.file, name)]
        binding = self.file.model_dump_json(include={"format", "arguments", "launch", *optional})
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
    source = read_source(file.source, path)
    if not re.search(rf"\b{file.name}\s*\(", source):
        raise ValueError(f"{path}: name: {file.source} has no kernel called {file.name}")
    return Spec(file, source)


def read_source(name: str, wanted_by: Path) -> str:
    """A source with its quoted includes, each once. Files are looked for beside their user, then among our kernels."""
    return _inline(name, wanted_by, set())


def _inline(name: str, wanted_by: Path, seen: set[Path]) -> str:
    path = next((folder / name for folder in (wanted_by.parent, paths.KERNELS) if (folder / name).is_file()), None)
    if path is None:
        raise ValueError(f"{wanted_by}: the source file {name} is neither beside it nor in {paths.KERNELS}")
    if path.resolve() in seen:
        return ""
    seen.add(path.resolve())
    return _INCLUDE.sub(lambda match: _inline(match[1], path, seen), path.read_text(encoding="utf-8-sig"))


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
