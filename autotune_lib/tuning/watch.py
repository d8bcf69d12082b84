"""Tells a supervising process which trial is running, so that it can write down one that never ends."""

from collections.abc import Callable
from typing import Any

Line = dict[str, Any]

_listeners: list[Callable[[Line | None], None]] = []
_last: list[Line | None] = [None]


def listen(listener: Callable[[Line | None], None]) -> None:
    _listeners.append(listener)


def announce(line: Line | None) -> None:
    """The journal's line for a trial that starts, or None once it is over."""
    _last[0] = line
    for listener in _listeners:
        listener(line)


def announced() -> Line | None:
    return _last[0]
