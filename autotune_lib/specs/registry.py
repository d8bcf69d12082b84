"""The specs of the sparse kernels: ours, and those that a user names."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from autotune_lib.specs.own_specs import load_own_spec, named_by_environment
from autotune_lib.specs.spec import Spec, load_spec, shipped_sparse_specs


class Catalogue(Mapping[str, Spec]):
    """Ours, by the kernels' names. Each is loaded when it is first wanted, so a call pays only for its operation's."""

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
        if operation not in self._by_operation:
            line = f"operation: {operation}"
            names = (name for name, path in self._paths.items() if line in path.read_text("utf-8").splitlines())
            self._by_operation[operation] = [self[name] for name in names]
        return self._by_operation[operation]


@cache
def catalogue() -> Catalogue:
    return Catalogue()


def load_own_specs(files: Iterable[Path]) -> dict[str, Spec]:
    specs: dict[str, Spec] = {}
    for spec in map(load_own_spec, files):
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
    """In place of the environment's, for every thread."""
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
