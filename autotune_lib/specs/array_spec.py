"""Finds and loads the spec of a kernel on plain arrays, with its Python reference."""

import hashlib
import os
import re
import runpy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from autotune_lib import paths
from autotune_lib.specs.array_model import ArrayFile
from autotune_lib.specs.documents import validated
from autotune_lib.specs.spec import Spec, read_spec_fields, source_of

_SYSTEM_INCLUDE = re.compile(r"^[ \t]*#include *<[^>]+>", re.MULTILINE)


@dataclass(frozen=True, eq=False)
class ArraySpec(Spec[ArrayFile]):
    reference_text: bytes

    @property
    def reference_path(self) -> Path:
        return self.path.parent / self.file.reference

    @property
    def check_hash(self) -> str:
        """Changes with whatever decides if a result is right."""
        return hashlib.sha256(self.reference_text + self.file.tolerance.encode()).hexdigest()[:16]

    @cached_property
    def owner(self) -> str:
        """Stands for the file of a user's spec."""
        return "" if self.is_shipped else hashlib.sha256(os.fsencode(self.path.resolve())).hexdigest()[:12]

    def token(self, configuration: Mapping[str, Any]) -> str:
        """Stands for these parameters with this source and this check of its results."""
        text = repr((self.source_hash, self.check_hash, sorted(configuration.items())))
        return hashlib.sha256(text.encode()).hexdigest()[:16]

    @property
    def defines_all(self) -> bool:
        return not self.is_shipped

    def signature(self, slots: Sequence[str]) -> list[str | int]:
        return [slots.index(name) if name in slots else name for name in self.file.arguments]

    def is_edited(self) -> bool:
        """Whether its source or reference has changed since it was loaded."""
        return (self.source, self.reference_text) != (_source(self.file, self.path), self.reference_path.read_bytes())

    @cached_property
    def _functions(self) -> dict[str, Any]:
        try:
            return runpy.run_path(str(self.reference_path))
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


def load_array_spec(path: Path) -> ArraySpec:
    fields = read_spec_fields(path)
    if "operation" in fields:
        raise ValueError(f"{path} is a sparse kernel: tune it with --matrices, or under a campaign's `specs`")
    file = validated(ArrayFile, fields, path)
    if not (path.parent / file.reference).is_file():
        raise ValueError(f"{path}: reference: there is no file {file.reference} beside it")
    spec = ArraySpec(file, _source(file, path), path, (path.parent / file.reference).read_bytes())
    spec.check_use()
    return spec


def _source(file: ArrayFile, path: Path) -> str:
    """The kernel's symbol must be its name."""
    source = source_of(file, path, marked=path.parent != paths.AFFINE_SPECS)
    if 'extern "C"' in source:
        return source
    if not file.is_c:
        raise ValueError(f'{path}: source: declare {file.name} as `extern "C" __global__`')
    # g++ compiles it, and the headers that it then finds are C++, which may not be inside the block.
    return "\n".join([*_SYSTEM_INCLUDE.findall(source), 'extern "C" {', source, "}"])
