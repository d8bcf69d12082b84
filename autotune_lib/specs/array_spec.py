"""Finds and loads the spec of a kernel on plain arrays, with its Python reference."""

import hashlib
import os
import re
import runpy
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from autotune_lib import paths
from autotune_lib.files import digest_of
from autotune_lib.specs.array_model import ArrayFile, RawFile
from autotune_lib.specs.documents import read_fields, validated
from autotune_lib.specs.macros import declared_in, in_cpp
from autotune_lib.specs.spec import CHECKS_REVISION, Spec, read_spec_fields, source_and_text
from autotune_lib.specs.t1 import T1, is_t1

_SYSTEM_INCLUDE = re.compile(r"^[ \t]*#include *<[^>]+>", re.MULTILINE)
_LAUNCH_MACROS = [f"{kind}_size_{axis}" for kind in ("grid", "block") for axis in "xyz"]


def token_of(source_hash: str, configuration: Mapping[str, Any], *more: str) -> str:
    """Stands for these parameters with this source."""
    return hashlib.sha256(repr((source_hash, *more, sorted(configuration.items()))).encode()).hexdigest()[:16]


@dataclass(frozen=True, eq=False)
class ArraySpec(Spec[ArrayFile]):
    evidence: bytes  # the reference and the files of numbers

    @property
    def reference_path(self) -> Path:
        return self.path.parent / self.file.reference if self.file.reference else self.path

    @property
    def check_hash(self) -> str:
        """Changes with whatever decides if a result is right."""
        file = self.file
        defaults = [each.target for each in file.parameters.values()] + file.restrictions if file.unreferenced else []
        return hashlib.sha256(self.evidence + "".join([file.tolerance, *defaults]).encode()).hexdigest()[:16]

    @cached_property
    def owner(self) -> str:
        """Stands for the file of a user's spec."""
        return "" if self.is_shipped else hashlib.sha256(os.fsencode(self.path.resolve())).hexdigest()[:12]

    @property
    def check(self) -> str:
        """Stands for all that a configuration must pass: this spec's reference, and the tuner's own checks."""
        return f"{CHECKS_REVISION}-{self.check_hash}"

    def is_among(self, configuration: Mapping[str, Any], tokens: Set[str]) -> bool:
        """Up to 0.2.0, a token also covered the reference."""
        earlier = token_of(self.source_hash, configuration, self.check_hash)
        return token_of(self.source_hash, configuration) in tokens or earlier in tokens

    @property
    def defines_all(self) -> bool:
        return not self.is_shipped

    @cached_property
    def launch_macros(self) -> set[str]:
        """Those that Kernel Tuner defines beside the parameters, unless the kernel has its own use for the name."""
        file = self.file
        taken = {*file.parameters, *file.terms, *file.sizes, *file.operands, *declared_in(self._code)}
        for axis, sides in zip(
            "xyz", zip(*([*each.block, "", "", ""] for each in file.launch), strict=False), strict=False
        ):
            taken |= {f"block_size_{axis}"} if file.parameters.keys() >= set(sides) else set()  # its `block_size_names`
        return {"kernel_tuner", *([] if file.is_c else _LAUNCH_MACROS)} - taken if self.defines_all else set()

    @property
    def _constant_names(self) -> set[str]:
        return super()._constant_names | self.launch_macros

    def signature(self, slots: Sequence[str], step: int = 0) -> list[str | int]:
        return [slots.index(name) if name in slots else name for name in self.file.arguments_of(step)]

    def is_edited(self) -> bool:
        """Whether its source or reference has changed since it was loaded."""
        return (self.source, self.evidence) != (_texts(self.file, self.path)[0], _evidence(self.file, self.path))

    @cached_property
    def _functions(self) -> dict[str, Any]:
        try:
            return runpy.run_path(str(self.reference_path)) if self.file.reference else {}
        except Exception as error:  # it is the user's code
            raise ValueError(f"{self.path}: reference: {self.file.reference} cannot be run: {error!r}") from error

    @property
    def reference(self) -> Callable[..., Any]:
        if self.name not in self._functions:
            raise ValueError(f"{self.path}: reference: {self.file.reference} has no function called {self.name}")
        return self._functions[self.name]

    @property
    def make_inputs(self) -> Callable[..., dict[str, Any]] | None:
        return self._functions.get(f"{self.name}_inputs")


def plain(name: str) -> str:
    """So that jacobi-2d, jacobi_2d and Jacobi2D are one name."""
    return re.sub("[-_]", "", name.lower())


@cache
def shipped() -> dict[str, Path]:
    return {path.stem: path for path in sorted(paths.AFFINE_SPECS.glob("*.yaml"))}


def spec_path(name_or_path: str | os.PathLike[str], folder: Path = Path()) -> Path:
    """A relative path starts from `folder`."""
    for name, path in shipped().items():
        if isinstance(name_or_path, str) and plain(name_or_path) == plain(name):
            return path
    if name_or_path == "2mm":
        raise ValueError("2mm is two calls of gemm: tune gemm at the sizes of each")
    path = (folder / Path(name_or_path).expanduser()).resolve()
    if not path.is_file():
        raise ValueError(f"{name_or_path} is neither a spec file nor one of our kernels: {', '.join(shipped())}")
    return path


def t1_behind(path: Path) -> T1 | None:
    """The T1 file that this is, or that it `extends`."""
    if is_t1(fields := read_spec_fields(path)):
        return T1(fields, path)
    if "extends" not in fields:
        return None
    if not (base := path.parent / str(fields["extends"])).is_file() or not is_t1(inherited := read_fields(base)):
        raise ValueError(f"{path}: extends: there is no T1 file {fields['extends']} beside it")
    return T1(inherited, base, path)


def load_array_spec(path: Path) -> ArraySpec:
    fields = read_spec_fields(path)
    if "operation" in fields:
        raise ValueError(f"{path} is a sparse kernel: tune it with --matrices, or under a campaign's `specs`")
    if ("extends" in fields or is_t1(fields)) and (t1 := t1_behind(path)):
        own = {} if is_t1(fields) else {name: each for name, each in fields.items() if name != "extends"}
        fields = t1.fields(replaced=own) | own
    file = validated(ArrayFile, fields, path)
    spec = ArraySpec(file, *_texts(file, path), path, _evidence(file, path))
    spec.check_use()
    return spec


def _evidence(file: ArrayFile, path: Path) -> bytes:
    def content(field: str, name: str) -> bytes:
        if not (path.parent / name).is_file():
            raise ValueError(f"{path}: {field}: there is no file {name} beside it")
        return (path.parent / name).read_bytes()

    given = ((name, data) for name, each in file.operands.items() for data in (each.fill, each.expected))
    raw = (digest_of(content(f"operands.{name}", data.file)) for name, data in given if isinstance(data, RawFile))
    return (content("reference", file.reference) if file.reference else b"") + "".join(raw).encode()


def _texts(file: ArrayFile, path: Path) -> tuple[str, str]:
    """If a .c file is compiled as C++, what it declares must keep C's linkage.

    The headers that g++ then finds are C++, which may not be inside the block.
    """
    source, text = source_and_text(file, path)
    if not file.is_c or 'extern "C"' in source:
        return source, text
    headers = _SYSTEM_INCLUDE.findall(source)
    if file.source.lower().endswith(".c"):
        found = (f"#if __has_include({line[line.index('<') :]})\n{line}\n#endif" for line in headers)
        text = "\n".join([in_cpp(*found, 'extern "C" {'), text, in_cpp("}")])
    return "\n".join([*headers, 'extern "C" {', source, "}"]), text
