"""Every trial, on disk as soon as it is measured, so that no run repeats one."""

import dataclasses
import json
import math
from pathlib import Path
from typing import Any

from autotune_lib.files import append_line, resume_lines
from autotune_lib.ops.case import Case
from autotune_lib.specs.space import Configuration
from autotune_lib.specs.spec import Spec
from autotune_lib.tuning import watch
from autotune_lib.tuning.results import Trial
from autotune_lib.tuning.settings import Settings


class Journals:
    """A job's file. Trials of another structure, source or back end stay in it and are ignored."""

    def __init__(self, path: Path, fingerprint: str, settings: Settings) -> None:
        self._path, self._fingerprint, self._settings = path.resolve(), fingerprint, settings
        # A trial that ran out of time gets another chance when it is allowed more.
        self._lines = [line for line in resume_lines(path) if line.get("timeout_s", math.inf) >= settings.timeout_s]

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

    def __init__(self, path: Path, subject: list[Any], lines: list[dict[str, Any]]) -> None:
        self._path, self._subject = path, subject
        self._trials = {
            _key(line["source_hash"], line["trial"]["parameters"]): Trial.model_validate(line["trial"])
            for line in lines
        }
        self.added = 0

    def get(self, spec: Spec[Any], configuration: Configuration) -> Trial | None:
        return self._trials.get(_key(spec.source_hash, configuration))

    def in_order(self, trials: list[Trial]) -> list[Trial]:
        """As they were measured."""
        wanted = set(map(id, trials))
        return [trial for trial in self._trials.values() if id(trial) in wanted]

    def _line(self, spec: Spec[Any], trial: Trial) -> dict[str, Any]:
        return {"subject": self._subject, "source_hash": spec.source_hash, "trial": trial.model_dump(exclude_none=True)}

    def begin(self, spec: Spec[Any], configuration: Configuration) -> Trial:
        """The trial to fill in, or the finished one if there is one."""
        trial = Trial(kernel=spec.name, parameters=configuration)
        watch.announce(self._line(spec, trial))
        return self.get(spec, configuration) or trial

    def add(self, spec: Spec[Any], trial: Trial) -> None:
        watch.announce(None)
        append_line(self._path, self._line(spec, trial))
        self._trials[_key(spec.source_hash, trial.parameters)] = trial
        self.added += 1

    def add_failure(self, spec: Spec[Any], configuration: Configuration, failure: str) -> None:
        self.add(spec, Trial(kernel=spec.name, parameters=configuration, failure=failure))


def add_ending(path: Path, line: dict[str, Any], failure: str) -> None:
    """For a trial that was announced, and whose process is gone."""
    append_line(path, line | {"trial": line["trial"] | {"failure": failure}})


def _key(source_hash: str, configuration: Configuration) -> tuple[str, str]:
    return source_hash, json.dumps(configuration, sort_keys=True)
