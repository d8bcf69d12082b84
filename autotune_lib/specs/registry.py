"""The specs of the sparse kernels: ours, and those that a user names in AUTOTUNE_SPECS or in a campaign."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from autotune_lib.specs.documents import read_fields
from autotune_lib.specs.spec import Spec, load_spec, shipped_sparse_specs

VARIABLE = "AUTOTUNE_SPECS"
_NAMES_AN_OPERATION = re.compile(rb"""\boperation["']?\s*:""")


class Catalogue(Mapping[str, Spec]):
    """Our specs by name. Each is loaded on first use, so that a call loads only those of its operation."""

    def __init__(self) -> None:
        self._paths = shipped_sparse_specs()
        self._specs: dict[str, Spec] = {}
        self._by_operation: dict[str, list[Spec]] = {}

    def __getitem__(self, name: str) -> Spec:
        return self._specs.get(name) or self._specs.setdefault(name, load_spec(self._paths[name]))

    def __contains__(self, name: object) -> bool:
        return name in self._paths

    def __iter__(self) -> Iterator[str]:
        return iter(self._paths)

    def __len__(self) -> int:
        return len(self._paths)

    def of(self, operation: str) -> list[Spec]:
        """The specs of one operation. Searching the files' text for it is quicker than parsing them."""
        if operation not in self._by_operation:
            line = f"operation: {operation}"
            names = (name for name, path in self._paths.items() if line in path.read_text("utf-8").splitlines())
            self._by_operation[operation] = [self[name] for name in names]
        return self._by_operation[operation]


@cache
def catalogue() -> Catalogue:
    return Catalogue()


def is_sparse_spec(path: Path) -> bool:
    """Whether the file is YAML with an `operation`. A folder may also hold campaigns, other specs and other YAML."""
    is_yaml = path.suffix.lower() in (".yaml", ".yml") and not path.name.startswith(".") and path.is_file()
    text = path.read_bytes().replace(b"\0", b"") if is_yaml else b""  # YAML may be in UTF-16
    return bool(_NAMES_AN_OPERATION.search(text)) and "operation" in read_fields(path)


def spec_files(entries: Iterable[Path], origin: str) -> list[Path]:
    """The sparse specs among these files and in these folders, each once. An error begins with `origin`."""
    files = []
    for entry in entries:
        if not entry.exists():
            raise ValueError(f"{origin}: there is no file or folder {entry}")
        if not (found := list(filter(is_sparse_spec, sorted(entry.iterdir()) if entry.is_dir() else [entry]))):
            raise ValueError(
                f"{origin}: {entry} holds no sparse kernel's spec, which is a YAML file with an `operation`"
            )
        files += found
    return list(dict.fromkeys(file.resolve() for file in files))


def named_by_environment() -> list[Path]:
    entries = (entry.strip() for entry in os.environ.get(VARIABLE, "").split(os.pathsep))
    return spec_files((Path(entry).expanduser() for entry in entries if entry), VARIABLE)


def load_own_specs(files: Iterable[Path]) -> dict[str, Spec]:
    """A user's specs by name. Each must have a new name, and an operation and dtypes that one of ours has."""
    specs: dict[str, Spec] = {}
    for spec in map(load_spec, files):
        if spec.name in catalogue() or spec.name in specs:
            taken_by = specs[spec.name].path if spec.name in specs else "one of our kernels"
            raise ValueError(f"{spec.path}: name: {taken_by} is already called {spec.name}")
        if not (ours := catalogue().of(spec.file.operation)):
            known = ", ".join(sorted({each.file.operation for each in catalogue().values()}))
            raise ValueError(f"{spec.path}: operation: `{spec.file.operation}` is unknown: choose from {known}")
        if unknown := set(spec.file.dtypes).difference(*(each.file.dtypes for each in ours)):
            raise ValueError(f"{spec.path}: dtypes: {spec.file.operation} does not run in {min(unknown)}")
        specs[spec.name] = spec
    return specs


_chosen: list[dict[str, Spec]] = []


@cache
def _from_environment() -> dict[str, Spec]:
    return load_own_specs(named_by_environment())


def own_specs() -> dict[str, Spec]:
    return _chosen[-1] if _chosen else _from_environment()


@contextmanager
def using_specs(files: Iterable[Path]) -> Iterator[None]:
    """Makes these the user's specs in place of those in AUTOTUNE_SPECS, for every thread."""
    _chosen.append(load_own_specs(files))
    try:
        yield
    finally:
        _chosen.pop()


def spec_named(kernel: str) -> Spec | None:
    return catalogue()[kernel] if kernel in catalogue() else own_specs().get(kernel)


def specs_for(operation: str, dtype: str) -> list[Spec]:
    own = (spec for spec in own_specs().values() if spec.file.operation == operation)
    return [spec for spec in (*catalogue().of(operation), *own) if dtype in spec.file.dtypes]
