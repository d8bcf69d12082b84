"""Finds and loads the spec of a kernel on plain arrays, which also says how its results are checked."""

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
from autotune_lib.specs.array_file import ArrayFile, RawFile
from autotune_lib.specs.documents import read_fields, validated
from autotune_lib.specs.macros import declared_in
from autotune_lib.specs.spec import CHECKS_REVISION, Spec, read_source, read_spec_fields
from autotune_lib.specs.t1 import T1, is_t1

_LAUNCH_MACROS = [f"{kind}_size_{axis}" for kind in ("grid", "block") for axis in "xyz"]


def token_of(source_hash: str, configuration: Mapping[str, Any], *more: str) -> str:
    """A digest of one configuration of one source, by which a configuration that failed is remembered."""
    return hashlib.sha256(repr((source_hash, *more, sorted(configuration.items()))).encode()).hexdigest()[:16]


@dataclass(frozen=True, eq=False)
class ArraySpec(Spec[ArrayFile]):
    check_files: bytes  # the text of the reference, and a digest of each file of numbers

    @property
    def reference_path(self) -> Path:
        return self.path.parent / self.file.reference if self.file.reference else self.path

    @property
    def _check_hash(self) -> str:
        file = self.file
        defaults = [each.target for each in file.parameters.values()] + file.restrictions if file.unreferenced else []
        return hashlib.sha256(self.check_files + "".join([file.tolerance, *defaults]).encode()).hexdigest()[:16]

    @cached_property
    def owner(self) -> str:
        """A digest of the path of a user's spec, which keeps apart the records of two specs with one name."""
        return "" if self.is_shipped else hashlib.sha256(os.fsencode(self.path.resolve())).hexdigest()[:12]

    @cached_property
    def is_generated(self) -> bool:
        """Whether the library has made it from a loop nest, and keeps it in its cache, where nobody edits it."""
        return self.path.is_relative_to(paths.generated_folder())

    @property
    def check(self) -> str:
        """A text that changes with the reference, the tolerance and the tuner's checks, which judge a result."""
        return f"{CHECKS_REVISION}-{self._check_hash}"

    def is_among(self, configuration: Mapping[str, Any], tokens: Set[str]) -> bool:
        """Whether `tokens` has this configuration's token, or its 0.2.0 form, which also hashes the reference."""
        earlier = token_of(self.source_hash, configuration, self._check_hash)
        return token_of(self.source_hash, configuration) in tokens or earlier in tokens

    @property
    def follows_kernel_tuner(self) -> bool:
        return not self.is_shipped

    @cached_property
    def launch_macros(self) -> set[str]:
        """The macros that Kernel Tuner defines beside the parameters, except names that the kernel uses otherwise."""
        if not self.follows_kernel_tuner:
            return set()
        file = self.file
        taken = {*file.parameters, *file.terms, *file.sizes, *file.operands, *declared_in(self._code)}
        for place, axis in enumerate("xyz"):
            if all(place < len(each.block) and each.block[place] in file.parameters for each in file.launch):
                taken.add(f"block_size_{axis}")  # a parameter sets this side, as with `block_size_names`
        return {"kernel_tuner", *([] if file.is_c else _LAUNCH_MACROS)} - taken

    @property
    def _constant_names(self) -> set[str]:
        return super()._constant_names | self.launch_macros

    def signature(self, slots: Sequence[str], step: int = 0) -> list[str | int]:
        return [slots.index(name) if name in slots else name for name in self.file.arguments_of(step)]

    def is_edited(self) -> bool:
        """Whether its source or reference has changed since it was loaded."""
        source, _ = read_source(self.file, self.path)
        return (self.source, self.check_files) != (source, _check_files(self.file, self.path))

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
    """A kernel's name in a form in which jacobi-2d, jacobi_2d and Jacobi2D are equal."""
    return re.sub("[-_]", "", name.lower())


@cache
def shipped() -> dict[str, Path]:
    """The spec file of each of our kernels on plain arrays."""
    return {path.stem: path for path in sorted(paths.AFFINE_SPECS.glob("*.yaml"))}


def spec_path(name_or_path: str | os.PathLike[str], folder: Path = Path()) -> Path:
    """The spec of one of our kernels by its name, or else a file. A relative path starts from `folder`."""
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
    """The T1 file at `path`, or the one that the spec there `extends`."""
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
    spec = ArraySpec(file, *read_source(file, path), path, _check_files(file, path))
    spec.check_use()
    return spec


def _check_files(file: ArrayFile, path: Path) -> bytes:
    def content(field: str, name: str) -> bytes:
        if not (path.parent / name).is_file():
            raise ValueError(f"{path}: {field}: there is no file {name} beside it")
        return (path.parent / name).read_bytes()

    given = ((name, data) for name, each in file.operands.items() for data in (each.fill, each.expected))
    raw = (digest_of(content(f"operands.{name}", data.file)) for name, data in given if isinstance(data, RawFile))
    return (content("reference", file.reference) if file.reference else b"") + "".join(raw).encode()
