"""A spec file together with its kernel's source: loading both, hashing them, and rendering a configuration."""

import hashlib
import json
import re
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
from autotune_lib.specs.documents import one_or_many, read_fields, validated
from autotune_lib.specs.expressions import Value
from autotune_lib.specs.hashes import FIRST_HASHES, OWN, normalised_source, revision_text
from autotune_lib.specs.macros import code_of, declares_value_type, directives_of, in_cpp, with_definitions, words_in
from autotune_lib.specs.sources import SourceFile, read_options
from autotune_lib.specs.sparse_file import SparseFile
from autotune_lib.specs.spec_file import SpecFile

# Raise it when the checks of users' kernels get stricter. What passed before is then checked again.
CHECKS_REVISION = 2
File = TypeVar("File", bound=SpecFile, default=SparseFile, covariant=True)
_SYSTEM_INCLUDE = re.compile(r"^[ \t]*#include *<[^>]+>", re.MULTILINE)


@dataclass(frozen=True, eq=False)
class Spec(Generic[File]):
    file: File
    source: str  # with all that it may include pasted in, for hashing and searching
    text: str  # what is compiled: `source` for our kernels, while a user's keeps its includes for the compiler
    path: Path

    @cached_property
    def is_shipped(self) -> bool:
        """Whether it is one of the library's kernels, and not a user's."""
        return _is_shipped(self.path)

    @property
    def name(self) -> str:
        return self.file.name

    @property
    def generality(self: "Spec") -> int:
        """The kernel's rank as a default, or -1. An operation's highest-ranked kernel takes what the others refuse."""
        return self.file.untuned.rank if self.file.untuned else -1

    @cached_property
    def source_hash(self) -> str:
        """A hash of the kernel's text, its launch and its format's revision, but not of the listed values."""
        name = self.file.format.name if isinstance(self.file, SparseFile) else None
        storage = revision_text(name, FORMATS[name].revision) if name else ""
        return self._hash_of(normalised_source(self.source) + storage + self._fields_json.replace(" ", ""))

    @cached_property
    def hashes(self) -> tuple[str, ...]:
        """The hashes that a current record may have: `source_hash`, and the one that 0.1.0 gave the same kernel."""
        current = self.source_hash
        first = FIRST_HASHES.get(current) if self.is_shipped else self._hash_of(self.source + self._fields_json)
        return (current, first) if first else (current,)

    @property
    def _fields_json(self) -> str:
        fields = self.file.model_dump(mode="json")
        hashed = {name: fields[name] for name in self.file.hashed_fields if fields[name]}
        return json.dumps(hashed, separators=(",", ":"))

    def _hash_of(self, text: str) -> str:
        prefix = OWN if isinstance(self.file, SparseFile) and not self.is_shipped else ""
        return prefix + hashlib.sha256(" ".join([text, *sorted(self._preprocessed)]).encode()).hexdigest()[:16]

    @cached_property
    def _code(self) -> str:
        """All text in which the compiler may meet a constant's name: the code, text values and compiler options."""
        file = self.file
        values = (value for each in file.parameters.values() if each.has_text for value in each.values)
        return "\n".join([code_of(self.source), *map(str, values), *file.compiler_options])

    @property
    def _constant_names(self) -> set[str]:
        return {*self.file.parameters, *self.file.constants, *self.file.compiled_variables, *self.file.settings}

    @cached_property
    def _pastes_tokens(self) -> bool:
        return self.follows_kernel_tuner and "##" in directives_of(self._code)

    @cached_property
    def _named(self) -> frozenset[str]:
        """The constants that the code names. If it pastes tokens with `##`, it may name any parameter."""
        return words_in(self._code, self._constant_names).union(self.file.parameters if self._pastes_tokens else ())

    def names(self, constant: str) -> bool:
        """Whether the code uses that parameter or constant."""
        return constant in self._named

    @cached_property
    def _preprocessed(self) -> frozenset[str]:
        """The constants that a preprocessor directive may use, which must be macros."""
        return self._named if self._pastes_tokens else words_in(directives_of(self._code), self._constant_names)

    @property
    def follows_kernel_tuner(self) -> bool:
        """Whether every constant is a macro too, as under Kernel Tuner. Our headers reuse such names in templates."""
        return False

    @cached_property
    def _has_own_value_type(self) -> bool:
        return "value_t" in self.file.parameters or declares_value_type(self._code)

    def signature(self, slots: Sequence[str], step: int = 0) -> list[str | int]:
        """A launch's arguments: a name for each that is bound once, and an index into `slots` for a call's operand."""
        return [*self.file.arguments, *range(len(slots))]

    def render(self, dtype: str, constants: Mapping[str, Value]) -> str:
        """The text that is tuned, tested and run for these constants. Those that the code never names are left out."""
        named = {name: value for name, value in constants.items() if name in self._named}
        macros = named.keys() if self.follows_kernel_tuner else self._preprocessed
        return with_definitions(self.text, None if self._has_own_value_type else dtype, named, macros, self.file.is_c)

    def build(self, symbols: Sequence[str]) -> Build:
        """What the compiler needs beside the text. The headers are hashed each time, as it reads them from disk."""
        if self.is_shipped:
            return PLAIN
        options = read_options(self.file.compiler_options, self.path, self.file.is_c)
        source = SourceFile(self.file.source, self.path, options.folders)
        # Kernel Tuner compiles a .c file as C++, so many are written in that.
        languages = ("c", "c++") if self.file.source.lower().endswith(".c") else ("c++",)
        return Build(tuple(dict.fromkeys(symbols)), options.words, source.folders, source.stamp(), languages)

    @cached_property
    def idle(self) -> list[str]:
        """The parameters with several values that change neither the code nor its launch."""
        file = self.file
        kernels = " ".join(map(file.kernel_of, range(len(file.launches))))
        compiled = {*file.parameters, *file.constants} & self._named
        compiled |= words_in(kernels, {*file.parameters, *file.terms})
        terms = (text for name, text in file.terms.items() if name in compiled)
        used = compiled | file.dependencies(*terms, *file.launch_expressions, *file.settings.values())
        return [name for name, each in file.parameters.items() if name not in used and len(each.values) > 1]

    def check_use(self) -> None:
        """Refuses an idle parameter, which is probably misspelt, unless a restriction or `acts_as` explains it."""
        restricted = self.file.dependencies(*self.file.restrictions)
        if unused := [name for name in self.idle if name not in restricted and not self.file.parameters[name].acts_as]:
            raise ValueError(
                f"{self.path}: parameters.{unused[0]}: neither {self.file.source} nor the launch uses it: remove it"
            )


def _is_shipped(path: Path) -> bool:
    return path.parent in (*paths.sparse_folders(paths.SPECS), paths.AFFINE_SPECS)


def shipped_sparse_specs() -> dict[str, Path]:
    """The spec file of each of our sparse kernels, in the order of their names."""
    files = (path for folder in paths.sparse_folders(paths.SPECS) for path in folder.glob("*.yaml"))
    return dict(sorted((path.stem, path) for path in files))


def read_spec_fields(path: Path) -> dict[str, Any]:
    """Reads a spec's fields. Our own files need no size limits, so YAML's much quicker C parser reads them."""
    return yaml.load(path.read_bytes(), yaml.CSafeLoader) if _is_shipped(path) else read_fields(path)


def load_spec(path: Path) -> Spec:
    """Loads a sparse kernel's spec, ours or a user's."""
    fields = _extended(given := read_spec_fields(path), path)
    if not _is_shipped(path):  # a user's kernel is never a default
        if given.get("untuned") is not None:
            raise ValueError(
                f"{path}: untuned: your kernel runs only where tuning found it right and fastest: remove this"
            )
        fields.pop("untuned", None)
    if (file := validated(SparseFile, fields, path)).is_c:
        raise ValueError(f"{path}: source: write {file.name} in CUDA")
    (spec := Spec(file, *read_source(file, path), path)).check_use()
    return spec


def _extended(given: dict[str, Any], path: Path) -> dict[str, Any]:
    """A sparse spec's fields, merged into those of the kernel of ours that it `extends`."""
    if "extends" not in given:
        return given
    fields, ours = dict(given), shipped_sparse_specs()
    if (name := str(fields.pop("extends"))) not in ours:
        raise ValueError(f"{path}: extends: `{name}` is none of our kernels: choose from {', '.join(ours)}")
    base = _extended(read_spec_fields(ours[name]), ours[name])
    for conditions in ("restrictions", "worth_trying"):
        if isinstance(own := one_or_many(fields.get(conditions)), list):
            fields[conditions] = base.get(conditions, []) + own
    return _merged(base, fields)


def _merged(base: Any, own: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(own, dict)):
        return own
    return base | {name: _merged(base.get(name), each) for name, each in own.items()}


def read_source(file: SpecFile, path: Path) -> tuple[str, str]:
    """The `source` and the `text` of the spec at `path`."""
    found = SourceFile(file.source, path, read_options(file.compiler_options, path, file.is_c).folders)
    source, text = (found.inlined(),) * 2 if _is_shipped(path) else (found.inlined(marked=True), found.text())
    for step in range(len(file.launches)):
        name = file.kernel_of(step).partition("<")[0].rpartition("::")[2].strip()
        if name not in file.parameters and not words_in(source, {name}):
            raise ValueError(f"{path}: name: {file.source} has no kernel called {name}")
    if not file.is_c or 'extern "C"' in source:
        return source, text
    # A .c file that is compiled as C++ must keep C's linkage. The system's headers are then C++, so they stay outside.
    headers = _SYSTEM_INCLUDE.findall(source)
    if file.source.lower().endswith(".c"):
        guarded = (f"#if __has_include({line[line.index('<') :]})\n{line}\n#endif" for line in headers)
        text = "\n".join([in_cpp(*guarded, 'extern "C" {'), text, in_cpp("}")])
    return "\n".join([*headers, 'extern "C" {', source, "}"]), text
