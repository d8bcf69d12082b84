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
_FAILURES = ("ErrorConfig", "InvalidConfig", "CompilationFailedConfig", "RuntimeFailedConfig")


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


class TrialCounter:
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
            cache = _parsed(content.decode("utf-8-sig").rstrip())
            names, entries = cache["tune_params_keys"], list(cache["cache"].values())
            configurations = [{name: _hashable(entry[name]) for name in names} for entry in entries]
        except KeyError as error:
            raise ValueError(f"{path} is not a Kernel Tuner cache: it lacks {error}") from None
        except (ValueError, TypeError, AttributeError, EOFError, gzip.BadGzipFile) as error:
            raise ValueError(f"{path} is not a Kernel Tuner cache: {error}") from None
    objective = objective or ("time" if any("time" in entry for entry in entries) else _own_objective(cache))
    scores = [_score(entry, objective) for entry in entries]
    if not any(map(math.isfinite, scores)):
        raise ValueError(f"{path} has no configuration with a number for `{objective}`")
    return Recorded(Tree([guess_family(path.name, configurations)]), _positive(scores))


def _parsed(text: str) -> Any:
    """Parses a cache's JSON. A stopped run leaves it unclosed after the last entry, or after that entry's comma."""
    try:
        return json.loads(text)
    except ValueError:
        return json.loads(text.removesuffix(",") + "}}")


def _positive(scores: list[float]) -> list[float]:
    """Makes the scores positive, because the strategies take logarithms.

    Their order is kept, and so is the set of scores within 5% of the best.
    """
    if (best := min(scores)) > 0:
        return scores
    unit = -best or min((score for score in scores if 0 < score < math.inf), default=1)
    return [1 + (score - best) / unit for score in scores]


def _hashable(value: Any) -> Any:
    return json.dumps(value) if isinstance(value, list | dict) else value


def _own_objective(cache: Mapping[str, Any]) -> str:
    objective = cache.get("objective") or "time"
    return str(objective[0] if isinstance(objective, list) else objective)


def _score(entry: Mapping[str, Any], objective: str) -> float:
    """The entry's objective, or infinity if it failed. Older caches mark a failure by its name, in any field."""
    value, has_failed = entry.get(objective), "__error__" in entry or any(each in _FAILURES for each in entry.values())
    return float(value) if isinstance(value, int | float) and math.isfinite(value) and not has_failed else math.inf
