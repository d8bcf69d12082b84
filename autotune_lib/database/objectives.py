"""The objectives, which are time, energy and their product, and how they rank measured kernels."""

from collections.abc import Iterable
from typing import Annotated, Literal, Protocol, TypeVar

from pydantic import AfterValidator, Field

Objective = Literal["time", "energy", "edp"]
# 1.05 and 0.05 both allow 5% more time.
Slowdown = Annotated[float, Field(ge=0, allow_inf_nan=False), AfterValidator(lambda x: x if x >= 1 else 1 + x)]


class Measurement(Protocol):
    @property
    def time_us(self) -> float | None: ...

    @property
    def energy_uj(self) -> float | None: ...


Item = TypeVar("Item", bound=Measurement)


def cost(item: Measurement, objective: Objective) -> float | None:
    """The item's value for the objective, or None if that was not measured."""
    if objective == "time" or not item.time_us:
        return item.time_us
    return item.energy_uj * (item.time_us if objective == "edp" else 1) if item.energy_uj else None


def ranked(items: Iterable[Item], objective: Objective, max_slowdown: float | None = None) -> list[Item]:
    """Sorts the items best first, and drops those that exceed `max_slowdown` or lack the objective's measurement."""
    timed = [item for item in items if item.time_us]
    slowest = min((item.time_us or 0 for item in timed), default=0) * (max_slowdown or float("inf"))
    allowed = (item for item in timed if (item.time_us or 0) <= slowest and cost(item, objective))
    return sorted(allowed, key=lambda item: cost(item, objective) or 0)


def described(objective: Objective, max_slowdown: float | None) -> str:
    words = {"time": "least time", "energy": "least energy", "edp": "least product of energy and time"}[objective]
    return f"{words} within {max_slowdown:g} times the best time" if max_slowdown and objective != "time" else words
