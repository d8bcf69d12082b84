"""Settings of the runtime, from `at.options` or the environment."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Annotated, Any, Literal, NamedTuple, get_args

from pydantic import Field, TypeAdapter, ValidationError

from autotune_lib.database.objectives import Objective, Slowdown

Mode = Literal["auto", "estimate", "probe", "online", "replay"]


class Options(NamedTuple):
    database: str | None = None
    deterministic: bool = False
    mode: Mode = "auto"
    margin: float = 0.95
    probe_ms: float = 30.0
    objective: Objective = "time"
    max_slowdown: float | None = None
    allow_tf32: bool = False
    record: str | None = None


_Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
# name -> its type, and what to set it to
_RULES: dict[str, tuple[Any, str]] = {
    "deterministic": (bool, "1 or 0"),
    "allow_tf32": (bool, "1 or 0"),
    "mode": (Mode, f"one of {', '.join(get_args(Mode))}"),
    "margin": (_Positive, "a positive number, such as 0.95"),
    "probe_ms": (_Positive, "a positive number of milliseconds"),
    "objective": (Objective, f"one of {', '.join(get_args(Objective))}"),
    "max_slowdown": (Slowdown, "a number, such as 1.05 or 0.05 for 5% more time"),
}
_chosen: ContextVar[Options | None] = ContextVar("autotune_options", default=None)


@cache
def _adapter(name: str) -> TypeAdapter[Any]:
    return TypeAdapter(_RULES[name][0])


def _checked(name: str, value: Any, origin: str) -> Any:
    try:
        return _adapter(name).validate_python(value)
    except ValidationError:
        raise ValueError(f"{origin} is {value!r}: set it to {_RULES[name][1]}") from None


@cache
def _from_environment() -> Options:
    variables = {name: f"AUTOTUNE_{name.upper()}" for name in _RULES}
    texts = {name: os.environ.get(variable, "").strip().lower() for name, variable in variables.items()}
    given = {name: _checked(name, text, variables[name]) for name, text in texts.items() if text}
    return Options(
        os.environ.get("AUTOTUNE_DATABASE") or None, record=os.environ.get("AUTOTUNE_RECORD") or None, **given
    )


def current_options() -> Options:
    return _chosen.get() or _from_environment()


@contextmanager
def using(chosen: Options) -> Iterator[None]:
    token = _chosen.set(chosen)
    try:
        yield
    finally:
        _chosen.reset(token)


@contextmanager
def options(
    *,
    database: str | os.PathLike[str] | None = None,
    deterministic: bool | None = None,
    mode: Mode | None = None,
    margin: float | None = None,
    probe_ms: float | None = None,
    objective: Objective | None = None,
    max_slowdown: float | None = None,
    allow_tf32: bool | None = None,
    record: str | os.PathLike[str] | None = None,
) -> Iterator[None]:
    """Changes settings inside a `with` block, for the current thread. Each has a variable, such as AUTOTUNE_MODE.

    database: the only database to read.
    deterministic: choose from the matrix's structure alone, so that every process gets the same bits.
    mode: how a case with no record gets its kernel: "auto", "estimate", "probe", "online" or "replay".
    margin: once measured, our kernel is kept only if it takes at most this times the vendor's time.
    probe_ms: a probe's budget, for up to a million entries.
    objective: what to minimise: "time", "energy", or "edp", their product.
    max_slowdown: leaves out kernels that take more than this times the best time. Below 1 it is the excess: 0.05.
    allow_tf32: float32 SpMM and SDDMM may round their factors to 10 bits, to use tensor cores.
    record: a folder that gets the matrices and operations of the calls, for a campaign to tune.

    >>> A = at.SparseMatrix.from_edges([0], [0])
    >>> with at.options(deterministic=True):
    ...     at.spmv(A, np.ones(1))
    array([1.])
    """
    for name, switch in (("deterministic", deterministic), ("allow_tf32", allow_tf32)):
        if switch is not None and not isinstance(switch, bool):
            raise TypeError(f"{name} is {switch!r}: pass True or False")
    given: dict[str, Any] = {"deterministic": deterministic, "mode": mode, "margin": margin, "probe_ms": probe_ms}
    given |= {"objective": objective, "max_slowdown": max_slowdown, "allow_tf32": allow_tf32}
    changes = {name: _checked(name, value, name) for name, value in given.items() if value is not None}
    for name, path in (("database", database), ("record", record)):
        if path is not None:
            changes[name] = os.path.abspath(os.path.expanduser(path))
    with using(current_options()._replace(**changes)):
        yield
