"""One measurement of energy, with the conditions under which it holds."""

from pydantic import BaseModel, PositiveFloat


class Reading(BaseModel, frozen=True):
    watts: PositiveFloat  # the whole board's mean power
    sustained_us: PositiveFloat  # a launch's time under that load, which may have lowered the clocks
    sensor: str
    window_s: float
    core_mhz: int | None = None
    memory_mhz: int | None = None
    celsius: int | None = None

    @property
    def energy_uj(self) -> float:
        return self.watts * self.sustained_us
