"""A spec with its source."""

import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Generic

import yaml
from typing_extensions import TypeVar

from autotune_lib import paths
from autotune_lib.matrix.formats import FORMATS
from autotune_lib.specs import essence
from autotune_lib.specs.documents import read_fields, validated
from autotune_lib.specs.expressions import names_in
from autotune_lib.specs.first_hashes import FIRST_HASHES
from autotune_lib.specs.model import SpecFile
from autotune_lib.specs.tunable import Tunable

_INCLUDE = re.compile(r'^[ \t]*#include "([^"]+)".*$', re.MULTILINE)
_NO_CODE = re.compile(r'//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"', re.DOTALL)  # comments and strings
_DIRECTIVE = re.compile(r"^[ \t]*#[ \t]*(?:if|elif|define|undef)(?:.*\\\n)*.*", re.MULTILINE)
_C_TYPES = {"float32": "float", "float64": "double", "float16": "struct Half", "bfloat16": "struct Bfloat"}
_UNCHANGED = """#if defined({name}) && ({name}) != {value}
#error "the source defines {name} itself: put that inside #ifndef {name}"
#endif"""

File = TypeVar("File", bound=Tunable, default=SpecFile, covariant=True)


def _is_shipped(path: Path) -> bool:
    return path.parent in (paths.SPECS, paths.AFFINE_SPECS)


def _words_in(text: str, names: set[str]) -> frozenset[str]:
    """The pattern begins with the name, since one that begins with plain text is found many times sooner."""
    return frozenset(name for name in names if re.search(rf"{name}\b(?<!\w{name})", text))


@dataclass(frozen=True, eq=False)
class Spec(Generic[File]):
    file: File
    source: str  # includes inlined
    path: Path

    @property
    def is_shipped(self) -> bool:
        return _is_shipped(self.path)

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
        builder = essence.of_function(FORMATS[self.file.format.name].build) if isinstance(self.file, SpecFile) else ""
        return self._hash_of(essence.of_c(self.source) + builder + self._binding.replace(" ", ""))

    @cached_property
    def hashes(self) -> tuple[str, ...]:
        """All that stand for it in stored results: today's, and that of 0.1.0."""
        first = FIRST_HASHES.get(self.source_hash) if self.is_shipped else self._hash_of(self.source + self._binding)
        return (self.source_hash, first) if first else (self.source_hash,)

    @property
    def _binding(self) -> str:
        fields = self.file.model_dump(mode="json")
        binding = {name: fields[name] for name in self.file.binding_fields if fields[name]}
        return json.dumps(binding, separators=(",", ":"))

    def _hash_of(self, text: str) -> str:
        return hashlib.sha256(" ".join([text, *sorted(self._preprocessed)]).encode()).hexdigest()[:16]

    @cached_property
    def _code(self) -> str:
        return _NO_CODE.sub(" ", self.source)

    @property
    def _constant_names(self) -> set[str]:
        return {*self.file.parameters, *self.file.constants, *self.file.compiled_facts, *self.file.settings}

    @cached_property
    def _named(self) -> frozenset[str]:
        """The constants that the code names."""
        return _words_in(self._code, self._constant_names)

    def names(self, constant: str) -> bool:
        return constant in self._named

    @cached_property
    def _preprocessed(self) -> frozenset[str]:
        """The constants that mean something to the preprocessor, as all may where a macro pastes tokens."""
        names, directives = self._constant_names, "\n".join(_DIRECTIVE.findall(self._code))
        return frozenset(names) if "##" in directives and self.defines_all else _words_in(directives, names)

    @property
    def defines_all(self) -> bool:
        """Whether every constant is also a macro. Our own sources reuse such names for templates' parameters."""
        return False

    def signature(self, slots: Sequence[str]) -> list[str | int]:
        """The kernel's parameters: a name for what is bound once, and a place among `slots` for what a call gives."""
        return [*self.file.arguments, *range(len(slots))]

    def render(self, dtype: str, constants: dict[str, int]) -> str:
        """The one text that is tuned, tested and run. Constants that it never names are left out.

        A macro is a C++ constant as well, because nvcc expands no macros in `#pragma unroll`.
        """
        named = {name: int(value) for name, value in constants.items() if name in self._named}
        macros = {name: value for name, value in named.items() if self.defines_all or name in self._preprocessed}
        return "\n".join(
            [
                f"using value_t = {_C_TYPES[dtype]};",
                *(f"constexpr int {name} = {value};" for name, value in named.items()),
                *(f"#define {name} {value}" for name, value in macros.items()),
                self.source,
                *(_UNCHANGED.format(name=name, value=value) for name, value in macros.items()),
            ]
        )

    def check_use(self) -> None:
        """Tuning a parameter that changes nothing would time the same code, and name a winner by chance."""
        file, launch = self.file, self.file.launch
        texts = [*launch.block, *launch.grid, launch.shared_bytes, *file.settings.values()]
        used = {*file.parameters, *file.constants} & self._named | {name for text in texts for name in names_in(text)}
        for name, text in reversed(file.terms.items()):
            used |= names_in(text) if name in used else set()
        if unused := [name for name in file.parameters if name not in used]:
            raise ValueError(
                f"{self.path}: parameters.{unused[0]}: neither {file.source} nor the launch uses it: remove it"
            )


def read_spec_fields(path: Path) -> dict[str, Any]:
    """Our own files need none of the guards on a user's, so the much quicker parser in C reads them."""
    return yaml.load(path.read_bytes(), yaml.CSafeLoader) if _is_shipped(path) else read_fields(path)


def load_spec(path: Path) -> Spec:
    file = validated(SpecFile, read_spec_fields(path), path)
    (spec := Spec(file, source_of(file, path), path)).check_use()
    return spec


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
