"""A space whose every time is known, on which a strategy's trials can be counted."""

import gzip
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from autotune_lib.search.tree import Family, Tree, guess_family

NEAR = 1.05  # times the optimum
MAX_CACHE_BYTES = 2**30


@dataclass(frozen=True)
class Recorded:
    tree: Tree
    times: Sequence[float]  # infinite for a failure

    def flattened(self) -> "Recorded":
        """One family, in which the kernel is a parameter like any other and an absent parameter is -1."""
        if len(self.tree.families) == 1:
            return self
        absent = {name: -1 for family in self.tree.families for name in family.configurations[0]}
        configurations = [
            {"kernel": int(number), **absent, **configuration}
            for number, (_, configuration) in zip(self.tree.family_of, self.tree.points, strict=True)
        ]
        nominal = {"kernel", *(name for family in self.tree.families for name in family.nominal)}
        return Recorded(Tree([Family("all", configurations, nominal)]), self.times)


class Reached(Exception):
    """A trial has come near the optimum."""


class Counter:
    """Stands in for the GPU. A configuration that is tried again counts once."""

    def __init__(self, recorded: Recorded) -> None:
        self._times, self._target = recorded.times, NEAR * min(recorded.times)
        self.tried: set[int] = set()

    def __call__(self, point: int) -> float:
        self.tried.add(point)
        if self._times[point] <= self._target:
            raise Reached
        return self._times[point]


def read_cache(path: Path, objective: str | None = None) -> Recorded:
    """A Kernel Tuner cache file, plain or gzipped. `objective` is minimised."""
    with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
        try:
            content = file.read(MAX_CACHE_BYTES + 1)
            if len(content) > MAX_CACHE_BYTES:
                raise ValueError(f"it is larger than the limit of {MAX_CACHE_BYTES:,} bytes")
            # A run that was stopped leaves its file open after the last entry's comma.
            text = content.decode("utf-8-sig").rstrip()
            cache = json.loads(text.removesuffix(",") + "}}" if text.endswith(",") else text)
            names, entries = cache["tune_params_keys"], list(cache["cache"].values())
            configurations = [{name: _hashable(entry[name]) for name in names} for entry in entries]
        except KeyError as error:
            raise ValueError(f"{path} is not a Kernel Tuner cache: it lacks {error}") from None
        except (ValueError, TypeError, AttributeError, EOFError, gzip.BadGzipFile) as error:
            raise ValueError(f"{path} is not a Kernel Tuner cache: {error}") from None
    objective = objective or ("time" if any("time" in entry for entry in entries) else _own_objective(cache))
    times = [_time(entry, objective) for entry in entries]
    if not any(map(math.isfinite, times)):
        raise ValueError(f"{path} has no configuration with a positive `{objective}`")
    return Recorded(Tree([guess_family(path.name, configurations)]), times)


def _hashable(value: Any) -> Any:
    return json.dumps(value) if isinstance(value, list | dict) else value


def _own_objective(cache: Mapping[str, Any]) -> str:
    objective = cache.get("objective") or "time"
    return str(objective[0] if isinstance(objective, list) else objective)


def _time(entry: Mapping[str, Any], objective: str) -> float:
    value = entry.get(objective)
    return float(value) if isinstance(value, int | float) and value > 0 and "__error__" not in entry else math.inf
