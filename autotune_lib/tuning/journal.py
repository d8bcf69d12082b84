"""Every trial, on disk as soon as it is measured, so that no run repeats one."""

import dataclasses
import json
import math
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from autotune_lib.files import append_line, write_lines
from autotune_lib.ops.case import Case
from autotune_lib.specs.hashes import OWN
from autotune_lib.specs.space import Configuration
from autotune_lib.specs.spec import CHECKS_REVISION, Spec
from autotune_lib.tuning.results import WRONG, Trial
from autotune_lib.tuning.settings import Settings

Line = dict[str, Any]

_listeners: list[Callable[[Line | None], None]] = []
_last: list[Line | None] = [None]


def listen(listener: Callable[[Line | None], None]) -> None:
    """The listener gets every announcement. A supervising process uses it to write down a trial that never ends."""
    _listeners.append(listener)


def announce(line: Line | None) -> None:
    """Gives listeners the journal's line for a trial that starts, or None once it is over."""
    _last[0] = line
    for listener in _listeners:
        listener(line)


def announced() -> Line | None:
    return _last[0]


class _ValidLine(BaseModel):
    subject: list[Any]
    source_hash: str
    trial: Trial
    timeout_s: float = math.inf


def read_journal(path: Path) -> list[Line]:
    """Damaged lines are named and removed, so that their trials are measured again."""
    *texts, unfinished = (path.read_bytes() if path.exists() else b"").split(b"\n")
    lines = []
    for number, text in enumerate(texts, 1):
        try:
            _ValidLine.model_validate(line := json.loads(text))
            lines.append(line)
        except ValueError:
            print(f"{path}, line {number}, is damaged, so its trial is measured again", file=sys.stderr)
    if unfinished or len(lines) < len(texts):
        write_lines(path, lines)
    return lines


def _still_holds(line: Line, settings: Settings) -> bool:
    """False for a trial that must be repeated.

    That is one that timed out under a lower limit, a wrong result with no details, whose inputs another configuration
    may have overwritten, and a trial of a user's sparse kernel that was checked less strictly.
    """
    if line["source_hash"].startswith(OWN) and line.get("checks") != CHECKS_REVISION:
        return False
    return line.get("timeout_s", math.inf) >= settings.timeout_s and line["trial"].get("failure") != WRONG


class Journals:
    """A job's file. Trials of another structure, source or back end stay in it and are ignored."""

    def __init__(self, path: Path, fingerprint: str, settings: Settings) -> None:
        self._path, self._fingerprint, self._settings = path.resolve(), fingerprint, settings
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._lines = [line for line in read_journal(path) if _still_holds(line, settings)]

    def of(self, case: Case) -> "Journal":
        subject = [
            self._fingerprint,
            *dataclasses.astuple(case),
            self._settings.backend,
            self._settings.energy_scope == "all",
            *["cross_check"] * self._settings.cross_check,
        ]
        return Journal(self._path, subject, [line for line in self._lines if line["subject"] == subject])


class Journal:
    """The trials of one case."""

    def __init__(self, path: Path, subject: list[Any], lines: list[Line]) -> None:
        self._path, self._subject = path, subject
        self._trials = {
            _key(line["source_hash"], line["trial"]["parameters"]): Trial.model_validate(line["trial"])
            for line in lines
        }
        self.added = 0

    def get(self, spec: Spec[Any], configuration: Configuration) -> Trial | None:
        return next(filter(None, (self._trials.get(_key(each, configuration)) for each in spec.hashes)), None)

    def in_order(self, trials: list[Trial]) -> list[Trial]:
        """These trials in the order in which they were measured."""
        wanted = set(map(id, trials))
        return [trial for trial in self._trials.values() if id(trial) in wanted]

    def _line(self, spec: Spec[Any], trial: Trial) -> Line:
        line = {"subject": self._subject, "source_hash": spec.source_hash, "trial": trial.model_dump(exclude_none=True)}
        return line if spec.is_shipped else line | {"checks": CHECKS_REVISION}

    def begin(self, spec: Spec[Any], configuration: Configuration) -> Trial:
        """The trial to fill in, or the finished one if there is one."""
        trial = Trial(kernel=spec.name, parameters=configuration)
        announce(self._line(spec, trial))
        return self.get(spec, configuration) or trial

    def add(self, spec: Spec[Any], trial: Trial) -> None:
        announce(None)
        append_line(self._path, self._line(spec, trial))
        self._trials[_key(spec.source_hash, trial.parameters)] = trial
        self.added += 1

    def add_failure(self, spec: Spec[Any], configuration: Configuration, failure: str) -> None:
        self.add(spec, Trial(kernel=spec.name, parameters=configuration, failure=failure))


def add_ending(path: Path, line: Line, failure: str) -> None:
    """Writes down the failure of an announced trial whose process has died or been killed."""
    append_line(path, line | {"trial": line["trial"] | {"failure": failure}})


def _key(source_hash: str, configuration: Configuration) -> tuple[str, str]:
    return source_hash, json.dumps(configuration, sort_keys=True)
