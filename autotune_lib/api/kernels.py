"""Kernels on plain arrays: the affine ones that we ship, and the user's own."""

import os
from functools import cache
from pathlib import Path
from typing import Any

from autotune_lib.database import rejections
from autotune_lib.files import edition_of
from autotune_lib.gpu.arrays import library_of
from autotune_lib.runtime.array_plan import ArrayPlan, Choices
from autotune_lib.runtime.explanation import Explanation
from autotune_lib.runtime.knowledge import databases
from autotune_lib.runtime.options import current_options
from autotune_lib.runtime.plan import check_library
from autotune_lib.specs.array_spec import ArraySpec, find_spec, load_array_spec, plain


class Kernel:
    """Made by `at.kernel`. Takes the spec's operands, in order or by name, and returns those that it writes."""

    def __init__(self, spec: ArraySpec) -> None:
        self._spec = spec
        self._plans: dict[tuple[Any, ...], ArrayPlan] = {}
        self._choices: Choices = {}

    def __repr__(self) -> str:
        return f"<kernel {self._spec.name}({', '.join(self._spec.file.operands)})>"

    def __call__(self, *operands: Any, **named: Any) -> Any:
        arrays, numbers = self._sorted(operands, named)
        written = self._plan(arrays)(arrays, numbers)
        return written[0] if len(written) == 1 else tuple(written)

    def explain(self, *operands: Any, **named: Any) -> Explanation:
        """The parameters that a call with these operands uses, and why."""
        return self._plan(self._sorted(operands, named)[0]).explanation

    def _sorted(self, operands: tuple[Any, ...], named: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """The arrays that were given, and every number."""
        wanted = self._spec.file.operands
        given = dict(zip(wanted, operands, strict=False))
        if len(operands) > len(wanted) or named.keys() - (wanted.keys() - given.keys()):
            raise TypeError(f"{self._spec.name} takes {', '.join(wanted)}, each once")
        arrays, numbers = dict[str, Any](), dict[str, Any]()
        for name, operand in wanted.items():
            value = given.get(name, named.get(name))
            if value is None and operand.default is not None:
                value = int(operand.default) if "int" in (operand.dtype or "") else operand.default
            if value is not None:
                (arrays if operand.shape else numbers)[name] = value
            elif operand.role != "output":
                raise TypeError(f"{name} is missing: {self._spec.name} takes {', '.join(wanted)}")
        if not arrays:
            raise TypeError(f"{self._spec.name} needs an array to tell its sizes: pass {self._spec.file.written[0]}")
        return arrays, numbers

    def _plan(self, arrays: dict[str, Any]) -> ArrayPlan:
        (first, lead), options = next(iter(arrays.items())), current_options()
        library = library_of(lead, first)
        library.check_untraced()
        for name, array in arrays.items():
            check_library(library, array, name)
        key = (options, library, *((name, library.probe(array)[1]) for name, array in arrays.items()))
        if key not in self._plans:
            self._plans.setdefault(key, ArrayPlan(self._spec, library, arrays, options, self._choices))
        return self._plans[key]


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


def kernel(name_or_path: str | os.PathLike[str]) -> Any:
    """A shipped kernel by name, such as "gemm", or the one that a spec file describes, with its tuned parameters.

    Outputs that a call leaves out are allocated. `.explain(*operands)` says which parameters it uses.
    """
    if isinstance(name_or_path, str) and plain(name_or_path) == "2mm":
        return TwoProducts(kernel("gemm"))
    path = find_spec(name_or_path)
    spec = _spec(path, _edition(path))
    if not spec.is_shipped and spec.is_edited():
        _spec.cache_clear()
        spec = _spec(path, _edition(path))
    return _kernel(spec, *map(_edition, [*databases(current_options()), rejections.path_of(spec.source_hash)]))


def _edition(path: Path) -> tuple[int, ...]:
    return edition_of(path) if path.exists() else ()


@cache
def _spec(path: Path, edition: tuple[int, ...]) -> ArraySpec:
    return load_array_spec(path)


@cache
def _kernel(spec: ArraySpec, *database_editions: tuple[int, ...]) -> Kernel:
    return Kernel(spec)
