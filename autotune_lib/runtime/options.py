"""Settings of the runtime, from `at.options` or the environment."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import NamedTuple

from pydantic import TypeAdapter, ValidationError


class Options(NamedTuple):
    database: str | None
    deterministic: bool


_chosen: ContextVar[Options | None] = ContextVar("autotune_options", default=None)


@cache
def _from_environment() -> Options:
    flag = os.environ.get("AUTOTUNE_DETERMINISTIC") or "0"
    try:
        deterministic = TypeAdapter(bool).validate_python(flag)
    except ValidationError:
        raise ValueError(f"AUTOTUNE_DETERMINISTIC is {flag!r}: set it to 1 or 0") from None
    return Options(os.environ.get("AUTOTUNE_DATABASE") or None, deterministic)


def current_options() -> Options:
    return _chosen.get() or _from_environment()


@contextmanager
def options(*, database: str | os.PathLike[str] | None = None, deterministic: bool | None = None) -> Iterator[None]:
    """Changes settings inside a `with` block, for the current thread.

    database: the only database to read. The environment variable is AUTOTUNE_DATABASE.
    deterministic: choose from the matrix's structure alone, so that every process gets the same bits.
        The environment variable is AUTOTUNE_DETERMINISTIC.
    """
    if deterministic is not None and not isinstance(deterministic, bool):
        raise TypeError(f"deterministic is {deterministic!r}: pass True or False")
    outer = current_options()
    token = _chosen.set(
        Options(
            outer.database if database is None else os.path.abspath(os.path.expanduser(database)),
            outer.deterministic if deterministic is None else deterministic,
        )
    )
    try:
        yield
    finally:
        _chosen.reset(token)
