"""A spec with its source."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Generic

import yaml
from typing_extensions import TypeVar

from autotune_lib import paths
from autotune_lib.gpu.compiler import PLAIN, Build
from autotune_lib.matrix.formats import FORMATS
from autotune_lib.specs.compiler_options import read_options
from autotune_lib.specs.documents import read_fields, validated
from autotune_lib.specs.expressions import Value, names_in
from autotune_lib.specs.fields import one_or_many
from autotune_lib.specs.macros import around, code_of, declares_value_type, directives_of, words_in
from autotune_lib.specs.model import SpecFile
from autotune_lib.specs.normalised_source import normalised_source
from autotune_lib.specs.released_hashes import FIRST_HASHES, revision_text
from autotune_lib.specs.sources import SourceFile
from autotune_lib.specs.tunable import Tunable

# Raise it when the checks of users' kernels get stricter. What passed before is then checked again.
CHECKS_REVISION = 2
File = TypeVar("File", bound=Tunable, default=SpecFile, covariant=True)


def _is_shipped(path: Path) -> bool:
    return path.parent in (*paths.sparse_folders(paths.SPECS), paths.AFFINE_SPECS)


def shipped_sparse_specs() -> dict[str, Path]:
    """The spec file of each of our sparse kernels, in the order of their names."""
    files = (path for folder in paths.sparse_folders(paths.SPECS) for path in folder.glob("*.yaml"))
    return dict(sorted((path.stem, path) for path in files))


@dataclass(frozen=True, eq=False)
class Spec(Generic[File]):
    file: File
    source: str  # with all that it may include, for hashing and searching
    text: str  # what is compiled. A user's keeps its includes, which the compiler resolves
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
        """Changes with the kernel's text, its launch and its format's revision, but not with the listed values."""
        name = self.file.format.name if isinstance(self.file, SpecFile) else None
        storage = revision_text(name, FORMATS[name].revision) if name else ""
        return self._hash_of(normalised_source(self.source) + storage + self._binding.replace(" ", ""))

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
        """All in which the compiler may meet a parameter's name."""
        file = self.file
        values = (value for each in file.parameters.values() if each.has_text for value in each.values)
        return "\n".join([code_of(self.source), *map(str, values), *file.compiler_options])

    @property
    def _constant_names(self) -> set[str]:
        return {*self.file.parameters, *self.file.constants, *self.file.compiled_variables, *self.file.settings}

    @cached_property
    def _pastes_tokens(self) -> bool:
        return self.defines_all and "##" in directives_of(self._code)

    @cached_property
    def _named(self) -> frozenset[str]:
        """The constants that the code names, or may put together."""
        return words_in(self._code, self._constant_names).union(self.file.parameters if self._pastes_tokens else ())

    def names(self, constant: str) -> bool:
        return constant in self._named

    @cached_property
    def _preprocessed(self) -> frozenset[str]:
        """The constants that mean something to the preprocessor."""
        return self._named if self._pastes_tokens else words_in(directives_of(self._code), self._constant_names)

    @property
    def defines_all(self) -> bool:
        """Whether every constant is also a macro. Our own sources reuse such names for templates' parameters."""
        return False

    @cached_property
    def _has_own_value_type(self) -> bool:
        return not self.is_shipped and ("value_t" in self.file.parameters or declares_value_type(self._code))

    def signature(self, slots: Sequence[str], step: int = 0) -> list[str | int]:
        """The kernel's parameters: a name for what is bound once, and a place among `slots` for what a call gives."""
        return [*self.file.arguments, *range(len(slots))]

    def render(self, dtype: str, constants: Mapping[str, Value]) -> str:
        """The one text that is tuned, tested and run. Constants that it never names are left out."""
        named = {name: value for name, value in constants.items() if name in self._named}
        macros = named.keys() if self.defines_all else self._preprocessed
        return around(self.text, None if self._has_own_value_type else dtype, named, macros, self.file.is_c)

    def build(self, symbols: Sequence[str]) -> Build:
        """What else the compiler needs. The stamp is of the headers as they are now, which is how it will read them."""
        if self.is_shipped:
            return PLAIN
        source = source_file(self.file, self.path)
        words = read_options(self.file.compiler_options, self.path, self.file.is_c).words
        # Kernel Tuner compiles a .c file as C++, so many are written in that.
        languages = ("c", "c++") if self.file.source.lower().endswith(".c") else ("c++",)
        return Build(tuple(dict.fromkeys(symbols)), words, source.folders, source.stamp(), languages)

    @cached_property
    def idle(self) -> list[str]:
        """The parameters with several values that change neither the code nor its launch."""
        file = self.file
        kernels = " ".join(map(file.kernel_of, range(len(file.launches))))
        compiled = {*file.parameters, *file.constants} & self._named | words_in(
            kernels, {*file.parameters, *file.terms}
        )
        texts = (*file.launch_expressions, *file.settings.values())
        used = file.behind(compiled.union(*map(names_in, texts)))
        return [name for name, each in file.parameters.items() if name not in used and len(each.values) > 1]

    def check_use(self) -> None:
        """An idle parameter is probably misspelt, unless a restriction gives it a meaning."""
        restricted = self.file.behind(set().union(*map(names_in, self.file.restrictions)))
        if unused := [name for name in self.idle if name not in restricted and not self.file.parameters[name].acts_as]:
            raise ValueError(
                f"{self.path}: parameters.{unused[0]}: neither {self.file.source} nor the launch uses it: remove it"
            )


def read_spec_fields(path: Path) -> dict[str, Any]:
    """Our own files need none of the guards on a user's, so the much quicker parser in C reads them."""
    return yaml.load(path.read_bytes(), yaml.CSafeLoader) if _is_shipped(path) else read_fields(path)


def sparse_spec_fields(path: Path) -> dict[str, Any]:
    """With those of the kernel of ours that it `extends`."""
    if "extends" not in (fields := read_spec_fields(path)):
        return fields
    ours = shipped_sparse_specs()
    if (name := str(fields.pop("extends"))) not in ours:
        raise ValueError(f"{path}: extends: `{name}` is none of our kernels: choose from {', '.join(sorted(ours))}")
    base = sparse_spec_fields(ours[name])
    if not _is_shipped(path):
        base.pop("untuned", None)
    for conditions in ("restrictions", "worth_trying"):
        if isinstance(own := one_or_many(fields.get(conditions)), list):
            fields[conditions] = base.get(conditions, []) + own
    return _merged(base, fields)


def _merged(base: Any, own: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(own, dict)):
        return own
    return base | {name: _merged(base.get(name), each) for name, each in own.items()}


def load_spec(path: Path) -> Spec:
    file = validated(SpecFile, sparse_spec_fields(path), path)
    (spec := Spec(file, *source_and_text(file, path), path)).check_use()
    return spec


def source_file(file: Tunable, path: Path) -> SourceFile:
    return SourceFile(file.source, path, read_options(file.compiler_options, path, file.is_c).folders)


def source_and_text(file: Tunable, path: Path) -> tuple[str, str]:
    found, is_shipped = source_file(file, path), _is_shipped(path)
    source = found.inlined(marked=not is_shipped)
    for step in range(len(file.launches)):
        name = file.kernel_of(step).partition("<")[0].rpartition("::")[2].strip()
        if name not in file.parameters and not words_in(source, {name}):
            raise ValueError(f"{path}: name: {file.source} has no kernel called {name}")
    return source, source if is_shipped else found.text()
