"""The specs of the sparse kernels."""

from collections.abc import Iterator, Mapping
from functools import cache

from autotune_lib import paths
from autotune_lib.specs.spec import Spec, load_spec


class Catalogue(Mapping[str, Spec]):
    """By the kernels' names. Each is loaded when it is first wanted, so a call pays only for its own operation's."""

    def __init__(self) -> None:
        self._paths = {path.stem: path for path in sorted(paths.SPECS.glob("*.yaml"))}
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


def specs_for(operation: str, dtype: str) -> list[Spec]:
    return [spec for spec in catalogue().of(operation) if dtype in spec.file.dtypes]
