"""Kernels on plain arrays: the affine ones that we ship, and the user's own."""

import os
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from numbers import Integral
from pathlib import Path
from typing import Any, Literal, overload

from autotune_lib.database import rejections
from autotune_lib.files import edition_of
from autotune_lib.generators.nests.folders import resolved
from autotune_lib.gpu.arrays import library_of
from autotune_lib.matrix.csr import MAX_SIZE
from autotune_lib.ops.arrays import ArrayOperation
from autotune_lib.runtime.array_planner import ArrayPlanner
from autotune_lib.selection.explanation import Explanation
from autotune_lib.selection.lookups import databases
from autotune_lib.selection.options import current_options
from autotune_lib.specs.array_spec import ArraySpec, load_array_spec, plain, spec_path

_LEFT_BYTES = 2**20
_Path = str | os.PathLike[str]


class Kernel:
    """Made by `at.kernel`. Takes the spec's operands, in order or by name, and returns those that it writes.

    A size that cannot be inferred from the arrays' shapes is passed by name too.
    """

    def __init__(self, planner: ArrayPlanner) -> None:
        self._operation, self._planner = planner.operation, planner

    def __del__(self) -> None:
        """The planner stays for the next `at.kernel` of this spec, but without large workspaces."""
        self._planner.trim(_LEFT_BYTES)

    def __repr__(self) -> str:
        return f"<kernel {self._operation.name}({', '.join(each.name for each in self._operation.operands)})>"

    def __call__(self, /, *operands: Any, **named: Any) -> Any:
        sizes = self._sizes_out_of(named)
        return self._planner.run(*self._operation.arguments(*operands, **named), sizes)

    def explain(self, /, *operands: Any, **named: Any) -> Explanation:
        """The parameters that a call with these operands uses, and why."""
        sizes = self._sizes_out_of(named)
        return self._planner.plan(self._operation.arguments(*operands, **named)[0], sizes).explanation

    def _sizes_out_of(self, named: dict[str, Any]) -> dict[str, int]:
        sizes = {name: named.pop(name) for name in self._operation.spec.file.sizes if name in named}
        for name, size in sizes.items():
            if not (isinstance(size, (int, Integral)) and 0 <= int(size) <= MAX_SIZE):
                raise ValueError(f"{name} is {size!r}: a size is a whole number up to {MAX_SIZE:,}")
            sizes[name] = int(size)
        return sizes


class TwoProducts:
    """2mm: d = (a @ b) @ c."""

    def __init__(self, gemm: Kernel) -> None:
        self._gemm = gemm

    def __call__(self, a: Any, b: Any, c: Any, d: Any = None) -> Any:
        product = self._gemm(a, b)
        library_of(product, "a").keep_for_capture(product)
        try:
            return self._gemm(product, c, d)
        except (TypeError, ValueError) as error:
            raise type(error)(f"in gemm(a @ b, c, d), whose operands are called a, b and c: {error}") from None

    def explain(self, a: Any, b: Any, c: Any, d: Any = None) -> tuple[Explanation, Explanation]:
        return self._gemm.explain(a, b), self._gemm.explain(self._gemm(a, b), c, d)


@overload
def kernel(name_or_path: Literal["2mm"]) -> TwoProducts: ...  # type: ignore[overload-overlap]
@overload
def kernel(name_or_path: _Path, defines: Mapping[str, Any] | None = None, includes: Sequence[_Path] = ()) -> Kernel: ...
def kernel(
    name_or_path: _Path, defines: Mapping[str, Any] | None = None, includes: Sequence[_Path] = ()
) -> Kernel | TwoProducts:
    """A shipped kernel by name, such as "gemm", or that of a spec, a T1 file or a C file, with its tuned parameters.

    Its spec gives the operands' shapes. Outputs that a call leaves out are allocated. `.explain(*operands)` says which
    parameters it uses. A C file's loop nest is compiled to CUDA, and takes its function's parameters by name. `defines`
    and `includes` are its preprocessor's -D and -I.

    >>> at.kernel("gemm")(np.ones((2, 3)), np.ones((3, 4))).shape
    (2, 4)
    """
    if isinstance(name_or_path, str) and plain(name_or_path) == "2mm":
        return TwoProducts(_current(spec_path("gemm")))
    return _current(resolved(spec_path(name_or_path), defines or {}, includes))


def _current(path: Path) -> Kernel:
    """Returns the spec's kernel, which gets new plans if its files or its records have changed."""
    spec = _spec(path, _edition(path))
    if not spec.is_shipped and spec.is_edited():
        _spec.cache_clear()
        spec = _spec(path, _edition(path))
    files = [*databases(current_options()), rejections.path_of(spec.source_hash)]
    return Kernel(_planner(spec, *map(_edition, files)))


def _edition(path: Path) -> tuple[int, ...]:
    return edition_of(path) if os.path.exists(path) else ()


@cache
def _spec(path: Path, edition: tuple[int, ...]) -> ArraySpec:
    return load_array_spec(path)


@lru_cache(maxsize=64)
def _planner(spec: ArraySpec, *database_editions: tuple[int, ...]) -> ArrayPlanner:
    return ArrayPlanner(ArrayOperation(spec))
